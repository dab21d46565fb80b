"""Takes a call's arguments apart into a `Batch`, and gives the results back in their structure."""
