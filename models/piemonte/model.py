"""Daily PM10 in Piemonte (Cameletti et al. 2013), scored on its ten validation stations.

Run it with BAYESAQ_DATA set. `study.toml` is the same model with a map and a report.
"""

import os
from pathlib import Path

import numpy as np

import bayesaq as aq

folder = Path(os.environ["BAYESAQ_DATA"], "piemonte_pm10")
training, validation = (
    aq.read_monitors(folder / name, x="UTMX", y="UTMY", crs=32632, unit="km")
    for name in ("Piemonte_data_byday.csv", "Piemonte_data_byday_validation.csv")
)
model = aq.Model(
    "log(PM10) ~ A + UTMX + UTMY + WS + TEMP + HMIX + PREC + EMI + spacetime(Date)",
    training,
    region=aq.read_region(folder / "piemonte_boundary.geojson"),
)
fit = model.fit(seed=1)
print(fit.summary().to_string())

validation = validation.dropna(subset="PM10")
observed = np.log(validation["PM10"])
predicted = fit.predict(validation, target="measurement", scale="model")
rmse = np.sqrt(np.mean((observed - predicted["mean"]) ** 2))
coverage = observed.between(predicted["lower"], predicted["upper"]).mean()
print(f"Validation, log scale: RMSE {rmse:.4f}, 95% coverage {coverage:.3f}")
