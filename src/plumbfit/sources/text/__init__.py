"""Files of cells: CSV and its kin, and workbooks."""
