"""Getting a matrix in: files, validation, canonical CSR and generated examples."""
