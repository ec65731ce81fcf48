"""The front end of kernel ridge regression and the kernel autoregression."""
