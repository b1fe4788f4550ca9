"""Minimal writers of the vendor formats whose libraries only read."""

import struct

import numpy as np


def write_czi(path, tiles, *, pixel_size=0.5e-6, channel_names=()):
    """Write uint16 `tiles`, each (pixels, {axis: start}, downsample factor), as subblocks."""

    def pack_segment(name, payload):
        return struct.pack("<16sqq", name, len(payload), len(payload)) + payload

    header_size = 32 + 512
    body, entries = b"", []
    for pixels, starts, factor in tiles:
        sizes = {"X": pixels.shape[1], "Y": pixels.shape[0]}
        starts = {"X": 0, "Y": 0, "C": 0, "Z": 0} | starts
        offset = header_size + len(body)
        entry = struct.pack("<2siqiiBB4xi", b"DV", 1, offset, 0, 0, factor > 1, 0, len(starts))
        for axis, start in starts.items():
            size = sizes[axis] * factor if axis in sizes else 1
            entry += struct.pack("<4siifi", axis.encode(), start, size, 0, sizes.get(axis, 1))
        entries.append(entry)
        head = (struct.pack("<iiq", 0, 0, pixels.nbytes) + entry).ljust(256, b"\0")
        body += pack_segment(b"ZISRAWSUBBLOCK", head + pixels.astype("<u2").tobytes())
    distances = "".join(f'<Distance Id="{a}"><Value>{pixel_size}</Value></Distance>' for a in "XY")
    channels = "".join(f'<Channel Id="{name}" Name="{name}"/>' for name in channel_names)
    xml = (
        f"<ImageDocument><Metadata><Scaling><Items>{distances}</Items></Scaling><Information>"
        f"<Image><Dimensions><Channels>{channels}</Channels></Dimensions></Image></Information>"
        "</Metadata></ImageDocument>"
    ).encode()
    metadata_offset = header_size + len(body)
    body += pack_segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml)
    directory_offset = header_size + len(body)
    body += pack_segment(
        b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries)
    )
    header = struct.pack("<ii8x32xiqqiq", 1, 0, 0, directory_offset, metadata_offset, 0, 0)
    path.write_bytes(pack_segment(b"ZISRAWFILE", header.ljust(512, b"\0")) + body)


def write_lif(path, images, *, step=0.25e-6, channel_tags=None):
    """Write uint8 `images`, each (array, axes). Adjacent pixels are `step` meters apart."""
    elements, blocks = "", b""
    for number, (array, axes) in enumerate(images):
        array = np.ascontiguousarray(array)
        strides, sizes = (dict(zip(axes, v, strict=True)) for v in (array.strides, array.shape))
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="8" Min="0" Max="255" '
            f'NameOfMeasuredQuantity="" Unit="" LUTName="" IsLUTInverted="0" BitInc="0" '
            f'BytesInc="{index * strides.get("C", 0)}"/>'
            for index, tag in enumerate(channel_tags or [0] * sizes.get("C", 1))
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{"XYZT".index(axis) + 1}" NumberOfElements="{size}" '
            f'Origin="0" Length="{(size - 1) * step}" Unit="m" BitInc="0" '
            f'BytesInc="{strides[axis]}"/>'
            for axis, size in sizes.items()
            if axis != "C"
        )
        name = f"MemBlock_{number}"
        elements += (
            f'<Element Name="image {number}"><Data><Image><ImageDescription><Channels>{channels}'
            f"</Channels><Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{array.nbytes}" MemoryBlockID="{name}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 14 + 2 * len(name), 42, array.nbytes, 42, len(name))
        blocks += name.encode("utf-16-le") + array.tobytes()
    xml = (
        f'<LMSDataContainerHeader Version="2"><Element Name="project"><Children>{elements}'
        "</Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 5 + 2 * len(xml), 42, len(xml))
    path.write_bytes(header + xml.encode("utf-16-le") + blocks)
