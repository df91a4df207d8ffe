"""Every tuned number of the judge. docs/judging.md has the rules that use them."""

# The allowance, which noisy runs estimate
FACTOR = 1.8  # times the farthest that a run takes an element, or the whole tensor
CHECKPOINTS = (4, 6, 8, 12, 16, 24, 32)  # runs, after which a result is looked at again
GROSS = 4.0  # times the allowance: such an error fails at the first checkpoint...
LEAST_GROSS = 0.01  # ...if it is also this share of the result's size

# The noise
REACH = 3.0  # how much a deviation is magnified before a step, to find the steps that lie near
ADDING_NOISE = 3.0  # times the likely error of a sum's additions
ROUNDING_NOISE = 2.0  # times that of rounding its products and its result
FEW_SUMS = 3  # so few sums may all be at their worst, so they share...
BUDGET_OF_FEW = 36.0  # ...this many times their likely error, up to...
SPREAD_OF_FEW = 1.5  # ...this many of the specification's standard deviations, instead of one
SUM_DRIFT = 0.25  # the share of its noise by which a whole tensor of sums may lean one way
ONE_SIGN = 6.0  # times the size that random signs would give it: such a sum is really added up
CUSTOM_ULPS = 4.0  # the error assumed of a CUSTOM

# The typical error of a sum
TYPICAL_LIMIT = 4.0  # times the standard deviation of ordinary adding
TYPICAL_SHARE = 0.25  # of a tensor or a channel may lie beyond that, and two more deviations
FEWEST_SUMS = 8  # that have a typical error
SHORT_SUM = 32  # terms, up to which the specification's variance bound is tight enough to allow
LOOSE_SUM = 0.25  # of their size: sums so far off do not pass, even if they are too few to fail
SUMS_TRIED = (128, 2048)  # the least and the most that are really added up before a failure

# A float quantize in front of integers
DOUBT_RUNS = 16  # noisy runs that find the roundings in doubt
MOST_CHOICES = 256  # of those roundings, which are tried one by one

# The power of a pass
WRONG_SCALE = 1.5  # a result that is so many times too large must not pass
PLAINLY_WRONG = 4.0  # times tosapy's own error; a result that is nearer may well pass
JUNK = 1 / 64  # of the largest input, or of 1 if that is less: tried where a result cancels
