"""The shared data types: chains, domains, choppings, options and limits. NumPy is the only dependency."""
