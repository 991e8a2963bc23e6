"""What only games have: matches and ratings, exact exploitability, and a person at the table."""
