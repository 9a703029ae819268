"""Find starts, run Stan, check the draws and repair what can be repaired."""
