"""Our figures, as PySODMetrics computes them."""

import warnings

import py_sod_metrics as sod


def oracle_figures(pairs):
    """`pairs` holds (map, mask) as bytes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        f, s, e, mae = sod.Fmeasure(), sod.Smeasure(), sod.Emeasure(), sod.MAE()
    binary = {"with_dynamic": False, "with_adaptive": False, "with_binary": True}
    handlers = {"iou": sod.IOUHandler(**binary), "accuracy": sod.OverallAccuracyHandler(**binary)}
    overlap = sod.FmeasureV2(handlers)
    for saliency, truth in pairs:
        for metric in (f, s, e, mae, overlap):
            metric.step(saliency, truth)
    fm, em = f.get_results()["fm"], e.get_results()["em"]
    return {
        "max_f": fm["curve"].max(),
        "mean_f": fm["curve"].mean(),
        "adaptive_f": fm["adp"],
        "s_measure": s.get_results()["sm"],
        "max_e": em["curve"].max(),
        "mean_e": em["curve"].mean(),
        "adaptive_e": em["adp"],
        "mae": mae.get_results()["mae"],
        "iou": overlap.get_results()["iou"]["binary"],
        "pixel_accuracy": overlap.get_results()["accuracy"]["binary"],
    }
