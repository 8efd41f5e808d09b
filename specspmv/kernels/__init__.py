"""The emitters that methods share: the kernel frame, value encodings, and loops."""
