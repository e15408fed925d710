"""The stable tags under which a saved ensemble stores its parts.

A tag and the keys of its fields belong to the file format, and change only with a migration. The
classes behind them are free to be renamed or moved: `TAGS` is the only link between the two. A
file can name nothing that is not listed here, so loading runs no code of the file's choosing.
"""

from bayesaq.algebra.solvers import weight_space as weights
from bayesaq.data.times import TimeAxis
from bayesaq.ensembles import aod, calibration, clusters, encoding, gaps, inputs, ratio, stages
from bayesaq.ensembles.learning import (
    learners,
    neighbours,
    network,
    shaping,
    spacetime,
    training,
    trees,
)
from bayesaq.ensembles.weighting import blend, blending, forms, residual, safeguard, spread
from bayesaq.metrics import Chordal, Metric
from bayesaq.programs.bases import Smooth
from bayesaq.programs.response import Response

#: The class that each tag stands for. A field that is added to one needs a default, which gives
#: older files the behaviour that they were saved with.
TAGS: dict[str, type] = {
    "Aod": aod.Aod,
    "AodFiller": aod.AodFiller,
    "Blend": blend.Blend,
    "Blending": blending.Blending,
    "Boosting": learners.Boosting,
    "Calibration": calibration.Calibration,
    "Chordal": Chordal,
    "Clusters": clusters.Clusters,
    "Column": learners.Column,
    "Committee": network.Committee,
    "Encoding": encoding.Encoding,
    "Evidence": forms.BlendInputs,
    "Features": training.Features,
    "Forest": learners.Forest,
    "GapFiller": gaps.GapFiller,
    "Inputs": training.Inputs,
    "Kriged": spacetime.SpaceTimeFit,
    "Metric": Metric,
    "Monthly": spread.MonthlySd,
    "Neighbours": neighbours.Neighbours,
    "Network": learners.Network,
    "Perceptron": network.Perceptron,
    "Points": inputs.Points,
    "Predictors": encoding.Predictors,
    "Process": forms.VaryingWeights,
    "RatioModel": ratio.RatioModel,
    "Readings": training.TrainingRows,
    "Residual": residual.KrigedResiduals,
    "Residuals": residual.StandardResiduals,
    "Response": Response,
    "Safeguard": safeguard.Safeguard,
    "Scale": encoding.Scale,
    "Setting": inputs.Setting,
    "Shaping": shaping.Preprocessor,
    "Smooth": Smooth,
    "SoftTrees": trees.SoftTrees,
    "SpaceTime": spacetime.SpaceTime,
    "Splines": forms.Splines,
    "Spread": spread.Spread,
    "Stack": forms.Stack,
    "Stages": stages.Stages,
    "Sums": weights.Sums,
    "TimeAxis": TimeAxis,
    "Trained": training.Trained,
    "Trees": trees.Trees,
    "XGBoost": learners.XGBoost,
}

#: By tag, the fields whose names are not their keys in a file, as ``{field: key}``.
KEYS: dict[str, dict[str, str]] = {"Evidence": {"difficulty": "signs"}}
