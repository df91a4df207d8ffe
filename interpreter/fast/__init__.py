"""Plans that are faster than the plain one, and change no result.

Each shortcut either proves that no REQUIRE of its nodes can fire, or gives up at run time and lets
them run one by one. `tiers` decides when planning pays, and `planner` does it.
"""
