"""The optimizers by name. Their order gives those that are often compared different colours."""

BOOK_OPTIMIZERS = (
    "sgd",
    "momentum",
    "nesterov",
    "adagrad",
    "rmsprop",
    "rmsprop_nesterov",
    "adadelta",
    "adam",
)
OPTIMIZERS = (
    *BOOK_OPTIMIZERS,
    *("newton", "steepest_descent", "soap", "lbfgs", "newton_cg", "levenberg_marquardt"),
    *("kl_shampoo", "trust_region", "hessian_free", "bfgs", "saddle_free_newton"),
    *("conjugate_gradient", "ssbroyden"),
)
