//! Turns Hadoop's and Tez's configuration into Heddle's.
