"""The bridge to the RL Zoo. Importing the zoo patches Gymnasium for the whole process, so it waits for a call."""
