"""What ties the core to Spark: Params, the column bridge, worker groups and persistence."""
