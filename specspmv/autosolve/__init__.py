"""`Solver`: a whole solve, whose method and preconditioner are chosen as it runs.

solver        the public class, which checks arguments
adjoint       solves with its transposes, and its inverse as an operator
system        the matrix in the solver's units, its updates, and the columns of `b`
staged        the solve of one column, which moves from stage to stage
reviews       the look at a stage in each of its pauses
ledger        which stages are open, what each has achieved, and the time spent
stages        the pairs of a method and a preconditioner, and their costs
policy        when to move, as pure functions
survey        what is measured of the matrix before the first iteration
probe         whether multigrid can hold the slow modes
setups        each stage's preconditioner or factors, which may outlive an update
iteration     a run of a Krylov method
mixed         conjugate gradients in single precision
blocks        many columns at once
guesses       a start from earlier solutions
direct        the stage that refines with exact factors, or iterates on inexact ones
factors       what those cost, and the ways to make them
scaling       the units of a badly scaled matrix
refinement    corrections, until its small rows meet the goal too
diagnosis     whether rounding or a singular matrix stands in the way
journal       the record for `explain`, and the one in the disk cache
"""
