"""From LLVM IR to code that a driver loads."""
