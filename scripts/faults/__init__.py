"""The fault campaign, the long runs, and the cost of snapshots."""
