"""DistDom's inputs: the L x 73 profile and the distance map, supplied, searched for or estimated."""
