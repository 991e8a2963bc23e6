"""Many runs: planning them, training them side by side, and comparing them."""
