"""Making, editing and renewing a reference, and placing several scanners. All of it needs scans to be registered."""
