//! Heddle's console and YARN's REST API, as clients of the scheduler.
