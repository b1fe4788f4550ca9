"""The `cluster` command."""

from pathlib import Path
from typing import Annotated

import typer

from topotex.cli._describing import Method, discover_images, open_description_job
from topotex.cli.common import (
    Backbone,
    Channel,
    Jobs,
    Json,
    KeepDataBar,
    Mask,
    Page,
    Paths,
    Scheduler,
    parse_read_options,
    print_json,
    print_status,
    report_failures,
)


def cluster(
    paths: Paths,
    cluster_count: Annotated[
        int | None,
        typer.Option("-k", metavar="N", min=1, help="Number of clusters. [default: from the data]"),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write a CSV table.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a 2-D map and galleries.")
    ] = None,
    method: Method = "extended",
    backbone: Backbone = None,
    mask: Mask = None,
    page: Page = None,
    channel: Channel = None,
    keep_data_bar: KeepDataBar = False,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Group unlabeled images by texture."""
    from topotex.features.image.config import get_feature_config
    from topotex.io.atomic import validate_suffix
    from topotex.io.output_guard import validate_output_files
    from topotex.workflows.cluster import cluster_files, serialize_clustering, write_clusters

    read_options = parse_read_options(page, channel, mask, keep_data_bar=keep_data_bar)
    image_paths = discover_images(paths, mask)
    validate_suffix(html, "a report", ".html", ".htm")
    validate_output_files([(output, "table"), (html, "report")], [*image_paths, mask])
    config = get_feature_config(method, backbone)
    with open_description_job("Describing", read_options, jobs, scheduler) as job:
        clustering = cluster_files(image_paths, config, job, cluster_count)
    described_paths, rows, labels, failures = clustering
    if described_paths and output is not None:
        write_clusters(output, clustering)
        print_status(f"wrote {output}")
    if described_paths and html is not None:
        from topotex.reporting.clusters import write_cluster_report

        write_cluster_report(html, described_paths, rows, labels, config, read_options, jobs)
        print_status(f"wrote {html}")
    if as_json:
        print_json(serialize_clustering(clustering))
    else:
        for index in labels.argsort(kind="stable"):
            print(f"{labels[index]}  {described_paths[index]}")
    report_failures(failures)
