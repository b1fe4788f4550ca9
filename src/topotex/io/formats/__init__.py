"""One module per file format. Each is imported only when a file of its format is opened.

A format module has a context manager `open_series(path)`, which yields the file's `Series`.
"""

IMAGE_SUFFIXES = frozenset(
    [
        *(".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".apng", ".webp"),
        *(".j2k", ".jp2", ".jpf", ".jpx", ".pbm", ".pgm", ".pnm", ".ppm"),
        *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".lsm", ".stk"),
        *(".bif", ".ndpi", ".qptiff", ".scn", ".svs"),
        *(".czi", ".lif", ".mrc", ".mrcs", ".nd2"),
    ]
)

# Image formats without a reader, and the reason that is shown to the user.
UNREADABLE_SUFFIXES = {
    suffix: f"{name} files are not supported: {advice}"
    for name, advice, suffixes in [
        ("Gatan DigitalMicrograph", "export it as TIFF or MRC", ".dm3 .dm4 .dm5"),
        ("Thermo Fisher TIA and Velox", "export it as TIFF or MRC", ".emd .emi .ser"),
        ("HEIC and AVIF", "convert it to PNG or TIFF", ".heic .heif .avif"),
        ("JPEG XL and JPEG XR", "convert it to PNG or TIFF", ".jxl .jxr"),
        ("camera raw", "develop it to TIFF", ".arw .cr2 .cr3 .dng .nef .orf .raf .rw2"),
        ("layered image", "export it as PNG or TIFF", ".psd .xcf .kra"),
        ("Olympus container", "convert it to OME-TIFF", ".oib .oif .oir .vsi"),
        ("Leica project", "save it as LIF", ".lof .xlef .xlif"),
        ("Imaris, DeltaVision and ZVI", "convert it to OME-TIFF", ".ims .dv .zvi"),
        ("MIRAX, iSyntax and VMS slide", "convert it to OME-TIFF", ".mrxs .isyntax .vms .vmu"),
        ("DICOM, NIfTI and NRRD", "convert it to TIFF", ".dcm .nii .nrrd"),
        ("FITS, OpenEXR and TGA", "convert it to TIFF", ".fits .exr .tga"),
        ("ECW and MrSID", "convert it to GeoTIFF", ".ecw .sid"),
    ]
    for suffix in suffixes.split()
}
