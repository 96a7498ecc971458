"""`com.microsoft`: the operators that onnxruntime adds to the standard ones."""
