import gzip
import zipfile
from functools import reduce
from operator import xor

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from sensors.errors import InputError
from sensors.gps import Gps, tables
from sensors.gps.datums import to_wgs84
from sensors.source import open_source

START = 1_716_748_458  # 2024-05-26 18:34:18 UTC
EXPECTED = [[-8.6186, 41.1414, START], [-8.6181, 41.1417, START + 10]]
TABLE = pd.DataFrame(EXPECTED, columns=["lon", "lat", "time"]).assign(trip_id="a")
CLEAN = TABLE.to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    def fixes(content=None, name="relevé 1.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return pd.concat(open_source("gps", tmp_path / name, **options).fixes())

    return fixes


def assert_expected(fixes):
    np.testing.assert_allclose(fixes[["lon", "lat", "time"]], EXPECTED, rtol=0, atol=1e-6)
    assert fixes["trip"].nunique() == 1


def with_times(first, second):
    return TABLE.assign(time=[first, second]).to_csv(index=False)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        TABLE.to_csv(index=False, sep=";", decimal=","),
        TABLE.to_csv(index=False, sep="\t"),
        TABLE.to_csv(index=False, sep=" "),
        TABLE[::-1].to_csv(index=False),
        "Fleet export 2024\n\n" + CLEAN.replace("a\n", "a\n\n  \n,,,\n"),
        CLEAN.replace(",", ", ").replace("-", "\u2212"),
        CLEAN.replace("lon,lat,time,trip_id", "Longitude (°),LATITUDE,Time stamp,Vehicle ID"),
        TABLE.assign(trip_id="São").to_csv(index=False).encode("cp1252"),
        TABLE.drop(columns="trip_id").to_csv(index_label="id"),
        TABLE.assign(time=["18:34:18", "18:34:28"], date="2024-05-26").to_csv(index=False),
        with_times(START * 1000, START * 1000 + 10_000),
        with_times(START * 10**9, (START + 10) * 10**9),
        with_times(20240526183418, 20240526183428),
        with_times(*(25_569 + (START + np.array([0, 10])) / 86_400)),
        with_times("2024-05-26T20:34:18+02:00", "2024-05-26 18:34:28"),
        with_times("26.05.2024 18:34:18", "26.05.2024 18:34:28"),
        with_times("5/26/2024 6:34:18 PM", "5/26/2024 6:34:28 PM"),
        with_times("26 May 2024 18:34:18", "2024/05/26 18:34:28"),
    ],
)
def test_tables_as_people_save_them(read, text):
    assert_expected(read(text))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_times("01/02/2024 10:00:00", "01/02/2024 10:00:10"), "day_first"),
        (with_times("2024-05-26 10:00", "about 10"), "'about 10'"),
        (CLEAN.replace("41.1417", "41.1417N"), "'41.1417N'"),
        (CLEAN[:-18], "truncated"),
        (CLEAN.replace("lon", "along"), "expected longitude and latitude"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("lon,lat\n", "found no fixes"),
        ('POLYLINE\n"[[1,2],[3"\n', "truncated"),
        ("<gpx><trk><trkseg>", "truncated"),
    ],
)
def test_unclear_files_are_refused(read, content, message):
    with pytest.raises(InputError, match=f"relevé 1.csv.*{message}"):
        read(content)


def test_stated_order_and_zone(read):
    text = with_times("01/02/2024 01:00:00", "01/02/2024 01:00:10")
    first = read(text, day_first=True, time_zone="Europe/Paris")["time"][0]
    assert first == pd.Timestamp("2024-02-01", tz="UTC").timestamp()
    with pytest.raises(InputError, match="Europe/Lisbon"):
        read(text, time_zone="Paris")
    with pytest.raises(InputError, match="Did you mean 'trip_id'"):
        read(text, columns={"trip": "trap_id"})


def test_reported_speed_is_used_only_with_a_unit(read):
    assert read(TABLE.assign(speed_kmh=36).to_csv())["speed"][0] == pytest.approx(10)
    bare = TABLE.assign(speed=36).to_csv()
    assert read(bare, speed_unit="km/h")["speed"][0] == pytest.approx(10)
    assert read(bare)["speed"][0] == pytest.approx(5.35, abs=0.02)


def test_a_trip_spans_batches(read, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_BYTES", 64)
    assert_expected(read(CLEAN))


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zip"])
def test_compressed(read, tmp_path, ending):
    TABLE.to_csv(tmp_path / f"a.csv.{ending}")
    assert_expected(read(name=f"a.csv.{ending}"))


def test_damaged_archives(read, tmp_path):
    with pytest.raises(InputError, match="truncated"):
        read(gzip.compress(CLEAN.encode())[:-12], "a.csv.gz")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", "0" * 2 * 10**7)
    with pytest.raises(InputError, match="expands"):
        read(name="a.zip")
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    with pytest.raises(InputError, match="amplification"):
        read(f'<!DOCTYPE gpx [<!ENTITY e0 "x">{entities}]><gpx>&e9;</gpx>', "a.gpx")


def test_parquet_and_vector_files(read, tmp_path):
    table = TABLE.assign(time=pd.to_datetime(TABLE["time"], unit="s")).astype(
        {"trip_id": "category"}
    )
    (tmp_path / "parts.parquet").mkdir()
    for row in range(2):
        table[row : row + 1].to_parquet(tmp_path / "parts.parquet" / f"{row}.parquet")
    points = gpd.points_from_xy(table["lon"], table["lat"], crs=4326)
    features = gpd.GeoDataFrame(table[["time", "trip_id"]], geometry=points).to_crs(32629)
    features.to_file(tmp_path / "a.gpkg")
    features.to_parquet(tmp_path / "geo.parquet")
    for name in ("parts.parquet", "a.gpkg", "geo.parquet"):
        assert_expected(read(name=name))

    lines = shapely.MultiLineString([[(8, 50), (8, 50.001)], [(8, 50.002), (8, 50.003)]])
    gpd.GeoSeries([lines], crs=4326).to_file(tmp_path / "lines.geojson")
    assert read(name="lines.geojson")["trip"].tolist() == [0, 0, 1, 1]


def test_geolife_and_t_drive(read, tmp_path):
    head = "Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,My Track\n0\n"
    rows = [(lon, lat, f"18:34:{18 + time - START}") for lon, lat, time in EXPECTED]
    text = "".join(f"{lat},{lon},0,-777,45438.7,2024-05-26,{clock}\n" for lon, lat, clock in rows)
    assert_expected(read(head + text, "a.plt"))
    (tmp_path / "labels.txt").write_text("Start Time\tEnd Time\tTransportation Mode\n")
    assert_expected(read(name="."))
    taxi = read("7,2008-02-02 15:36:08,116.51172,39.92123\n" * 2, "7.txt")
    assert taxi[["lon", "lat", "time"]].values.tolist() == [[116.51172, 39.92123, 1_201_966_568]]


def test_polylines(read):
    line = "[[-8.6186,41.1414],[-8.6181,41.1417]]"
    rows = [f'{START},False,"{line}"', f'{START},False,"[]"', f'{START},True,"{line}"']
    fixes = read("\n".join(["TIMESTAMP,MISSING_DATA,POLYLINE", *rows]))
    np.testing.assert_array_equal(fixes["time"], [START, START + 15, np.nan, np.nan])
    assert fixes["trip"].tolist() == [0, 0, 1, 1]


def test_gpx_segments_stay_apart_and_are_in_utc(read):
    point = '<trkpt lon="8" lat="50.000{0}"><time>2024-03-31T02:30:0{0}Z</time></trkpt>'.format
    segments = [point(0) + point(1), "", point(2)]
    text = "<gpx><trk>" + "".join(f"<trkseg>{s}</trkseg>" for s in segments) + "</trk></gpx>"
    fixes = read(text, "a.gpx", time_zone="Europe/Berlin")
    assert fixes["trip"].tolist() == [0, 0, 1]
    assert fixes["time"][0] == pd.Timestamp("2024-03-31T02:30Z").timestamp()


def sentence(body):
    return f"${body}*{reduce(xor, body.encode()):02X}\r\n"


def test_nmea_crosses_midnight_once(read):
    gga = "GPGGA,{},3330.0000,S,07030.0000,W,{},05,1.6,209.8,M,-34.2,M,,".format
    rmc = "GNRMC,{},{},3330.0000,S,07030.0000,W,10,0,{},,".format
    bodies = [gga("235958", 1), rmc("235959", "A", "311223"), gga("000000", 1)]
    bodies += [rmc("000000", "A", "010124"), gga("000001", 1)]
    bodies += [gga("000002", 0), rmc("000003", "V", "010124")]
    corrupt = sentence(gga("000004", 1)).replace("3330", "3331")
    fixes = read("".join(map(sentence, bodies)) + corrupt, "log")
    assert (fixes["time"] - pd.Timestamp("2024-01-01T00:00Z").timestamp()).tolist() == [
        -2,
        -1,
        0,
        1,
    ]
    np.testing.assert_allclose(fixes[["lon", "lat", "speed"]].iloc[1], [-70.5, -33.5, 5.144], 1e-4)


@given(st.sampled_from([CLEAN, sentence("GPGGA,120000,3330.0,S,07030.0,W,1,05") * 2]), st.data())
def test_damage_gives_fixes_or_a_message(tmp_path_factory, text, choices):
    at = choices.draw(st.integers(0, len(text)))
    path = tmp_path_factory.mktemp("gps") / "a.txt"
    path.write_bytes(
        text[:at].encode() + choices.draw(st.binary(max_size=4)) + text[at + 2 :].encode()
    )
    try:
        assert 0 < open_source("gps", path).describe()["fixes"] <= 2
    except InputError as error:
        assert "a.txt" in str(error)


def test_chinese_datums():
    def undo(lon, lat, datum):
        return np.ravel(to_wgs84(np.array([lon]), np.array([lat]), datum))

    np.testing.assert_allclose(undo(116.4102445, 39.9164043, "gcj02"), [116.404, 39.915], atol=1e-6)
    from_baidu = undo(116.4103695, 39.9213370, "bd09")
    np.testing.assert_allclose(from_baidu, undo(116.404, 39.915, "gcj02"), atol=2e-6)
    assert undo(8.0, 50.0, "gcj02").tolist() == [8, 50]


def test_real_recordings(data):
    folder = data / "samples" / "gps-formats"
    assert all(Gps.recognises(str(path)) for path in folder.glob("*/*"))
    assert not Gps.recognises(str(folder / "SOURCE.txt"))
    ours, gpsbabel = (
        next(open_source("gps", folder / "nmea" / name, parked_after=1e9).fixes())
        for name in ("nmea", "nmea.gpx")
    )
    assert len(ours) == 154
    columns = ["lon", "lat", "time"]
    np.testing.assert_allclose(ours[columns], gpsbabel[columns], rtol=0, atol=1e-6)


def test_the_crs_described_is_that_of_the_file(tmp_path):
    for text, crs in (CLEAN, None), ("x,y\n532000,4554000\n", "EPSG:32629"):
        (tmp_path / "a.csv").write_text(text)
        assert open_source("gps", tmp_path / "a.csv", crs=crs).describe()["crs"] == (
            crs or "EPSG:4326"
        )
