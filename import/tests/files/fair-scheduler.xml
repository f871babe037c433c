<?xml version="1.0"?>
<allocations>
  <defaultQueueSchedulingPolicy>DRF</defaultQueueSchedulingPolicy>
  <userMaxAppsDefault>5</userMaxAppsDefault>
  <user name="ana"><maxRunningApps>30</maxRunningApps></user>
  <queue name="root">
    <queue name="lab">
      <weight>3</weight>
      <maxResources>50%</maxResources>
      <queue name="night">
        <minResources>2048 MB, 2 vcores</minResources>
        <maxResources>25% memory, 25% cpu</maxResources>
        <schedulingMode>fifo</schedulingMode>
      </queue>
      <pool name="day">
        <minResources>vcores=1, memory-mb=1024</minResources>
        <maxAMShare>-1.0f</maxAMShare>
      </pool>
    </queue>
  </queue>
  <queuePlacementPolicy>
    <rule name="nestedUserQueue" create="false"><rule name="primaryGroup"/></rule>
    <rule name="specified" create="false"/>
    <rule name="default" queue="root.misc"/>
  </queuePlacementPolicy>
</allocations>
