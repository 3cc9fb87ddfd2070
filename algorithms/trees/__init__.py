"""Decision trees, and the parts that forests, boosting and isolation forests share.

A fit passes through these modules in order:

1. `target_encoding` turns each category into numbers, and `binning` cuts each column into bins.
2. A grower splits nodes in its `find_best_split`: `cart` for single trees and forests, `leafwise`
   for boosting, and `id3` for ID3 and C4.5. The first two count rows in `cart_histogram` and
   `gradient_histogram`. `isolation` splits at random.
3. `tree_ensemble` packs the grown trees into one table, from which `predictor` predicts and
   `shapley` explains.
"""
