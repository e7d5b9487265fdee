"""plumbfit beside its peers. Run `make bench`, or `make bench CASES="arrays sgd"`."""
