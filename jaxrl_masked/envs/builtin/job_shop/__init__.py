"""The job shop: its rules, what an agent sees of it, its files, and the usual dispatching rules."""
