"""Files in and out: word tables, BIDS folders, recordings, sensors and exports."""
