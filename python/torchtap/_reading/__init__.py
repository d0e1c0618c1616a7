"""What reading a trace takes and gives: filters, calls and tensors."""
