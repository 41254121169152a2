"""Project an estimate onto the positive semi-definite matrices inside a box."""
