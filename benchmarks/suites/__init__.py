"""What is measured: each module yields the cases of one suite."""
