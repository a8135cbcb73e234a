"""What a policy must show, on sets that neither it nor the current one has seen, before it may replace it."""

from contextlib import ExitStack

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config.placement import Config
from adspark.engine.blocks import on_disk
from adspark.engine.columns import INVERSE_PROPENSITY, SET, WEIGHT
from adspark.placement import off_policy
from adspark.placement.jobs.evaluate import displayed_chances
from adspark.placement.logs import P_CLICK, Log, require_whole_sets
from adspark.placement.off_policy import Policy
from adspark.placement.seen import unseen
from adspark.serving.placement import PlacementModel


def objections(
    spark: SparkSession, config: Config | None, path: str | None, model: PlacementModel, current: PlacementModel | None
) -> list[str]:
    """It is refused if it is clearly worse than the current policy, or than the one that wrote the log."""
    with ExitStack() as stack:

        def chances(of: PlacementModel) -> DataFrame:
            source = Log.read(spark, config, path, of).narrow()
            checked = stack.enter_context(source.checked(source.scored(of)))
            require_whole_sets(checked)
            return displayed_chances(unseen(checked, of).rows, of)

        sets, found = chances(model), []
        policies = {"new": F.col("chance"), "logging": F.col(WEIGHT) / F.col(INVERSE_PROPENSITY)}
        if current:
            other = chances(current).select(SET, F.col("chance").alias("current"), F.col(P_CLICK).alias("current_p"))
            sets = stack.enter_context(on_disk(sets.join(other, SET, "inner")))
            policies["current"] = F.col("current")
            ratio = sets.agg(
                F.sum(F.col(WEIGHT) * F.col(P_CLICK)) / F.sum(F.col(WEIGHT) * F.col("current_p"))
            ).collect()[0][0]
            if abs(ratio - 1) > (config or Config()).gate.max_mean_shift:
                found.append(f"Its mean p_click is {ratio - 1:+.1%} off the current model's (gate.max_mean_shift).")
        rivals = {name: Policy(chance, F.lit(0.0)) for name, chance in policies.items()}
        results = off_policy.measure(sets, rivals, F.lit(0.0), 1.0, as_graded=False)
    return found + [
        f"Its IPS is below the {name} policy's by {-cell['lead']:.5f} ± {cell['lead_ci99']:.5f}."
        for name, cell in results.items()
        if cell["lead"] < 0 and cell["lead_is_clear"]
    ]
