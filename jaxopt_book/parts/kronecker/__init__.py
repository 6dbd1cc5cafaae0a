"""What SOAP and KL-Shampoo share: leaves as matrices, and the statistics of their two sides."""
