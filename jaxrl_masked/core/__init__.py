"""Types and maths that know no network, agent or environment."""
