"""A small typed builder over llvmlite.ir, with element types and semirings."""
