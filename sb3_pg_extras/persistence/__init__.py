"""The saved zip: its format, its migrations, and writing files safely."""
