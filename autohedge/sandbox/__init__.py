"""A local stand-in for every outside service, over real HTTP."""
