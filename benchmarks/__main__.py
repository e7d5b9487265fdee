import importlib
import logging
import pkgutil
import sys
import warnings

import benchmarks
from benchmarks.harness import GROUPS


def main():
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name != "__main__":
            importlib.import_module(f"benchmarks.{module.name}")  # each registers its groups

    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)  # or Dask's would land in the tables
    chosen = sys.argv[1:] or list(GROUPS)
    if unknown := set(chosen) - set(GROUPS):
        sys.exit(f"No such group: {', '.join(unknown)}. The groups are {', '.join(GROUPS)}.")
    agreed = True
    for name in chosen:
        print(
            f"\n### {name}\n",
            "| Case | plumbfit | Fastest peer | Ratio | Target |",
            "|---|---|---|---|---|",
            sep="\n",
        )
        for case in GROUPS[name]():
            agreed &= case.run()
    sys.exit(0 if agreed else "Some answers differ.")


if __name__ == "__main__":
    main()
