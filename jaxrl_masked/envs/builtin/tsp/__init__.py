"""The travelling salesman problem in the plane: its rules, and what an agent sees of it."""
