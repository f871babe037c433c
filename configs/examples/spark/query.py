"""Counts and adds up a million numbers by their last digit, which takes a shuffle."""

from pyspark.sql import SparkSession

spark = SparkSession.builder.config("spark.sql.shuffle.partitions", 4).getOrCreate()
totals = spark.sql("""
    SELECT id % 10 AS digit, count(*) AS numbers, sum(id) AS total
    FROM range(0, 1000000, 1, 4)
    GROUP BY digit
""")
for digit, numbers, total in sorted(totals.collect()):
    print(digit, numbers, total)
