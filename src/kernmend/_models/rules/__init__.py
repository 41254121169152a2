"""What every observed row keeps, so that fills keep it too."""
