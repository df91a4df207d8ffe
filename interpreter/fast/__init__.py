def optimise(plan, level, limits): return plan
