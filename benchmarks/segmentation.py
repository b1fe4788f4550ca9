"""Accuracy of segmentation from scribbles: python -m benchmarks.segmentation DATA."""

import argparse
from functools import partial

import numpy as np
from scipy import ndimage
from skimage import measure, morphology

import topotex as tx
from benchmarks.common import print_table, run_tables
from benchmarks.segmentation_data import SETS, compute_mean_iou, load_cases
from benchmarks.segmentation_methods import METHODS, create_segmenter, is_trainable, train_model

TOPOTEX_METHODS = ("covariance", "extended")


def predict_labels(method, case):
    return create_segmenter(method, case.image, case.is_object)(case.scribbles)


def score_cases(function, cases):
    return float(
        np.mean([compute_mean_iou(function(case), case.truth, case.is_object) for case in cases])
    )


def run_transfer(method, data):
    """Train on the first six steel images. Return the predictions and truth of the last six."""
    cases = load_cases(data, "steel")
    predict = train_model(method, cases[:6])
    predictions = [predict(case.image) for case in cases[6:]]
    return np.stack(predictions), np.stack([case.truth for case in cases[6:]])


def print_iou_table(options):
    def compute_row(method):
        cells = [method]
        for name in SETS:
            is_applicable = method != "grabcut" or name == "photos"
            cases = load_cases(options.data, name, options.every)
            cells.append(
                score_cases(partial(predict_labels, method), cases) if is_applicable else ""
            )
        return [
            *cells,
            compute_mean_iou(*run_transfer(method, options.data)) if is_trainable(method) else "",
        ]

    print_table("Mean IoU", ["method", *SETS, "transfer"], map(compute_row, options.methods))


def print_scales_table(options):
    from topotex.segmentation.region.covariance_terms import CovarianceTerms

    def compute_row(sigmas):
        def segment_case(case):
            return tx.segment(case.image, case.scribbles, "covariance", superpixels=sigmas)

        scores = [
            score_cases(segment_case, load_cases(options.data, name, options.every))
            for name in names
        ]
        return [", ".join(f"{sigma:.2f}" for sigma in sigmas), *scores]

    names, default_sigmas = ("patchwork", "mosaics", "graz"), CovarianceTerms.sigmas
    choices = [*([sigma] for sigma in default_sigmas), default_sigmas]
    print_table("Mean IoU of covariance, by scale", ["sigma", *names], map(compute_row, choices))


def print_border_table(options):
    cases = load_cases(options.data, "photos", options.every)
    foreground_only = [
        case._replace(scribbles=case.scribbles * (case.scribbles == 1)) for case in cases
    ]
    rows = (
        [m, *(score_cases(partial(predict_labels, m), each) for each in (cases, foreground_only))]
        for m in TOPOTEX_METHODS
    )
    print_table("IoU on photos", ["method", "background scribbles", "border"], rows)


def compute_achievable_accuracy(regions, truth):
    """Return the pixel accuracy if each region is assigned its most frequent true label."""
    label_count = int(truth.max()) + 1
    cells = regions[truth > 0].astype(np.intp) * label_count + truth[truth > 0]
    counts = np.bincount(cells, minlength=(regions.max() + 1) * label_count)
    return counts.reshape(-1, label_count).max(axis=1).sum() / len(cells)


def compute_slic(image, count):
    """Return about `count` SLIC superpixels. A second run corrects for grid rounding and merges."""
    from skimage.segmentation import slic

    options = {} if image.ndim == 3 else {"channel_axis": None, "compactness": 0.1}
    first = slic(image, count, **options)
    second = slic(image, round(count * count / first.max()), **options)
    return min(first, second, key=lambda regions: abs(regions.max() - count))


def print_superpixels_table(options):
    def compute_row(name, sigma):
        statistics = []
        for case in load_cases(options.data, name, options.every):
            log_regions = tx.log_superpixels(case.image, sigma)
            both = log_regions, compute_slic(case.image, int(log_regions.max()))
            statistics.append([(r.max(), compute_achievable_accuracy(r, case.truth)) for r in both])
        means = np.mean(statistics, axis=0)
        return [
            name,
            str(sigma),
            *(c for n, accuracy in means for c in (round(n), f"{accuracy:.4f}")),
        ]

    names = ("photos", "graz", "steel", "mosaics")
    rows = (compute_row(name, sigma) for name in names for sigma in (1.6, 3.2))
    header = ["set", "sigma", "LoG regions", "LoG accuracy", "SLIC regions", "SLIC accuracy"]
    print_table("Achievable accuracy of superpixels", header, rows)


def print_fractions_table(options):
    def compute_percentages(maps):
        return np.array([np.bincount(m.ravel(), minlength=5)[1:] / m.size * 100 for m in maps])

    cases = load_cases(options.data, "steel")
    interactive = (
        [predict_labels("extended", case) for case in cases],
        [case.truth for case in cases],
    )
    rows = []
    for name, (predictions, truth) in (
        ("own", interactive),
        ("model", run_transfer("extended", options.data)),
    ):
        errors = compute_percentages(predictions) - compute_percentages(truth)
        phases = ("matrix", "network", "spheroidite", "Widmanstätten")
        for phase, true, error in zip(phases, compute_percentages(truth).T, errors.T, strict=True):
            statistics = f"{true.mean():.1f}", f"{error.mean():+.1f}", f"{abs(error).mean():.1f}"
            rows.append([name, phase, *statistics])
    header = ["scribbles", "phase", "true area", "bias", "mean absolute error"]
    print_table("Area fractions on steel, in percent of the image", header, rows)


def print_focus_table(options):
    def score_blurred(case):
        model = tx.SegmentationModel().fit([case.image], [case.scribbles])
        views = (ndimage.gaussian_filter(case.image, sigma) for sigma in sigmas)
        return [compute_mean_iou(model.predict(view), case.truth) for view in views]

    sigmas, cases = (0, 0.6, 1), load_cases(options.data, "patchwork", options.every)
    row = ["patchwork", *np.mean(list(map(score_blurred, cases)), axis=0)]
    print_table("IoU of a model, out of focus", ["set", *(f"blur {s} px" for s in sigmas)], [row])


def add_corrective_stroke(case, labels):
    """Return `case` with a 5-pixel stroke added along the skeleton of the largest error's core."""
    is_error = (labels != case.truth) & (case.truth > 0)
    components = measure.label(case.truth * is_error)
    if not components.any():
        return case
    largest = components == np.bincount(components[is_error]).argmax()
    depth = ndimage.distance_transform_edt(np.pad(largest, 1))[1:-1, 1:-1]
    stroke = ndimage.binary_dilation(morphology.skeletonize(depth > depth.max() / 2), iterations=2)
    return case._replace(scribbles=np.where(stroke & largest, case.truth, case.scribbles))


def print_strokes_table(options, added_count=6):
    from matplotlib.figure import Figure

    def generate_scores(method, case):
        segment = create_segmenter(method, case.image, case.is_object)
        for _ in range(added_count + 1):
            yield compute_mean_iou(labels := segment(case.scribbles), case.truth, case.is_object)
            case = add_corrective_stroke(case, labels)

    figure, rows = Figure(figsize=(11, 3.4), layout="constrained"), []
    names = ("patchwork", "steel", "photos")
    for axes, name in zip(figure.subplots(1, 3, sharey=True), names, strict=True):
        cases = load_cases(options.data, name, options.every)
        for k, method in enumerate(options.methods):
            if method != "grabcut" or name == "photos":
                means = np.mean([list(generate_scores(method, case)) for case in cases], axis=0)
                axes.plot(means, "o-", color=f"C{k}", label=method)
                rows.append([name, method, *means[::2]])
        axes.set(title=name, xlabel="strokes added", ylim=(0.2, 1))
    figure.axes[0].set_ylabel("mean IoU")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(options.plot)
    header = ["set", "method", *(f"+{n}" for n in range(0, added_count + 1, 2))]
    print_table("Mean IoU as strokes are added in the largest error", header, rows)


TABLES = {
    "iou": print_iou_table,
    "scales": print_scales_table,
    "border": print_border_table,
    "superpixels": print_superpixels_table,
    "fractions": print_fractions_table,
    "focus": print_focus_table,
    "strokes": print_strokes_table,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains scribbled/")
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=METHODS,
        default=[method for method in METHODS if method not in ("dinov2-bank", "backbone")],
    )
    parser.add_argument("--every", type=int, default=1, help="stride between the images used")
    parser.add_argument(
        "--plot", default="strokes.png", help="output path for the plot of the table `strokes`"
    )
    run_tables(parser, TABLES)


if __name__ == "__main__":
    main()
