"""Products with many vectors (SpMM). In C order, a row of X lies across the SIMD lanes.

`product` multiplies by plain CSR, `methods` has the packed layouts, and `tunable` chooses one. All
add a row's terms in the order of its entries, so they give the same bits, and `many_vectors` may
change from one to another between two calls. `shared_sums` is for operators on `cse`, and `fortran`
for the other order.
"""
