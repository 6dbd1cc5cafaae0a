"""The optimizers of the Deep Learning book, from SGD to Newton, as optax transformations."""

from jaxopt_book import parts, problems
from jaxopt_book.compose.bind import bind
from jaxopt_book.compose.eval_params import eval_params
from jaxopt_book.compose.searches import wolfe_line_search
from jaxopt_book.core.status import CGStatus, RunStatus, Status, StepStatus
from jaxopt_book.diagnostics.covariance import covariance
from jaxopt_book.diagnostics.spectrum import Diagnosis, diagnose
from jaxopt_book.drivers.curve_fit import curve_fit
from jaxopt_book.drivers.fit import Fit
from jaxopt_book.drivers.minimize import minimize
from jaxopt_book.drivers.result import Result
from jaxopt_book.drivers.root import root
from jaxopt_book.first_order.adadelta import adadelta, scale_by_adadelta
from jaxopt_book.first_order.adagrad import adagrad, scale_by_adagrad
from jaxopt_book.first_order.adam import adam, scale_by_adam
from jaxopt_book.first_order.kl_shampoo import kl_shampoo, scale_by_kl_shampoo
from jaxopt_book.first_order.matrix_summary import matrix_summary
from jaxopt_book.first_order.momentum import momentum, scale_by_momentum
from jaxopt_book.first_order.nesterov import nesterov, scale_by_nesterov
from jaxopt_book.first_order.rmsprop import rmsprop, scale_by_rmsprop
from jaxopt_book.first_order.rmsprop_nesterov import rmsprop_nesterov, scale_by_rmsprop_nesterov
from jaxopt_book.first_order.sgd import scale_by_sgd, sgd
from jaxopt_book.first_order.soap import scale_by_soap, soap
from jaxopt_book.first_order.soap_upgrade import upgrade_soap_state
from jaxopt_book.objectives.composite import Composite
from jaxopt_book.objectives.least_squares import LeastSquares
from jaxopt_book.objectives.objective import Objective
from jaxopt_book.objectives.per_example import PerExample
from jaxopt_book.parts.kronecker.axes import MatrixAxes
from jaxopt_book.second_order.bfgs import bfgs, scale_by_bfgs
from jaxopt_book.second_order.conjugate_gradient import (
    conjugate_gradient,
    scale_by_conjugate_gradient,
)
from jaxopt_book.second_order.hessian_free import hessian_free
from jaxopt_book.second_order.lbfgs import lbfgs, scale_by_lbfgs
from jaxopt_book.second_order.levenberg_marquardt import levenberg_marquardt
from jaxopt_book.second_order.newton import newton
from jaxopt_book.second_order.newton_cg import newton_cg, scale_by_newton_cg
from jaxopt_book.second_order.saddle_free_newton import saddle_free_newton
from jaxopt_book.second_order.ssbroyden import scale_by_ssbroyden, ssbroyden
from jaxopt_book.second_order.steepest_descent import steepest_descent
from jaxopt_book.second_order.trust_region import trust_region

__all__ = [
    "CGStatus",
    "Composite",
    "Diagnosis",
    "Fit",
    "LeastSquares",
    "MatrixAxes",
    "Objective",
    "PerExample",
    "Result",
    "RunStatus",
    "Status",
    "StepStatus",
    "adadelta",
    "adagrad",
    "adam",
    "bfgs",
    "bind",
    "conjugate_gradient",
    "covariance",
    "curve_fit",
    "diagnose",
    "eval_params",
    "hessian_free",
    "kl_shampoo",
    "lbfgs",
    "levenberg_marquardt",
    "matrix_summary",
    "minimize",
    "momentum",
    "nesterov",
    "newton",
    "newton_cg",
    "parts",
    "problems",
    "rmsprop",
    "rmsprop_nesterov",
    "root",
    "saddle_free_newton",
    "scale_by_adadelta",
    "scale_by_adagrad",
    "scale_by_adam",
    "scale_by_bfgs",
    "scale_by_conjugate_gradient",
    "scale_by_kl_shampoo",
    "scale_by_lbfgs",
    "scale_by_momentum",
    "scale_by_nesterov",
    "scale_by_newton_cg",
    "scale_by_rmsprop",
    "scale_by_rmsprop_nesterov",
    "scale_by_sgd",
    "scale_by_soap",
    "scale_by_ssbroyden",
    "sgd",
    "soap",
    "ssbroyden",
    "steepest_descent",
    "trust_region",
    "upgrade_soap_state",
    "wolfe_line_search",
]
