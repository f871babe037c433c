<?xml version="1.0" encoding="UTF-8"?>
<!-- The café's cluster. -->
<configuration>
  <property><name>site.grain</name><value>512</value></property>
  <property>
    <name>yarn.scheduler.minimum-allocation-mb</name>
    <value>${site.grain}</value>
  </property>
  <property><name>yarn.acl.enable</name><value>True</value></property>
  <property><name>yarn.admin.acl</name><value> ops</value></property>
  <property><name>yarn.resourcemanager.hostname</name><value>head</value></property>
  <property><name>yarn.resourcemanager.scheduler.monitor.enable</name><value>true</value></property>
  <property><name>yarn.nodemanager.resource.memory-mb</name><value>57344</value></property>
  <property>
    <name>yarn.nodemanager.local-dirs</name>
    <value>
      file:///srv/café/${user.name},
      /srv/b
    </value>
  </property>
  <property><name>yarn.nodemanager.aux-services</name><value>mapreduce_shuffle</value></property>
  <property><name>yarn.log-aggregation-enable</name><value>true</value></property>
  <property><name>yarn.log-aggregation.retain-seconds</name><value>172800</value></property>
</configuration>
