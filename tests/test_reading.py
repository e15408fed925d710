import contextlib
import gzip
import io

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayesaq as aq
from bayesaq.data import archives
from bayesaq.data.export import to_csv
from bayesaq.data.network import MonitorNetwork
from bayesaq.data.times import TimeAxis, as_times

CLEAN = """\
site,name,date,longitude,latitude,pm10
0012,Añasco,2019-01-02,-117.92,34.14,1234.5
0013,Brea,2019-01-13,-117.85,34.01,
0014,Chino,2019-02-01,-117.7,33.9,-0.25
"""
DATES = ["2019-01-02", "2019-01-13", "2019-02-01"]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "pm.csv").write_bytes(text.encode(encoding))
        return aq.read_monitors(tmp_path / "pm.csv", **options)

    return read


def check(monitors):
    monitors = monitors.rename(columns=str.lower)
    assert list(monitors["site"]) == ["0012", "0013", "0014"]
    assert monitors["name"][0] == "Añasco"
    assert list(monitors["date"]) == list(pd.to_datetime(DATES))
    assert_allclose(monitors["pm10"], [1234.5, np.nan, -0.25])
    expected = [[-117.92, 34.14], [-117.85, 34.01], [-117.7, 33.9]]
    assert_allclose(monitors.to_crs(4326).get_coordinates(), expected, atol=1e-7)


def dated(*dates):
    text = CLEAN
    for old, new in zip(DATES, dates, strict=True):
        text = text.replace(old, new)
    return text


SPELLINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", " , "),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title and footer": f"Annual report, 2019\n\n{CLEAN}\nSource: the agency\n",
    "empty rows": CLEAN.replace("\n", "\n,,,,,\n\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "two files joined": CLEAN.replace("0014", CLEAN.splitlines()[0] + "\n0014"),
    "other names": CLEAN.replace("longitude,latitude,pm10", "SITE_LON,Lat (deg),PM10"),
    "units": CLEAN.replace("pm10\n", "pm10\n,,,deg,deg,ug/m3\n"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "missing codes": CLEAN.replace("34.01,", "34.01,N/A"),
    "true minus": CLEAN.replace("-0.25", "\N{MINUS SIGN}0.25"),
    "day first": dated("2/1/19", "13/1/19", "1/2/19"),
    "month first": dated("01/02/2019", "01/13/2019", "02/01/2019"),
    "dotted": dated("02.01.2019", "13.01.2019", "01.02.2019"),
    "named months": dated("2-Jan-19", "13 January 2019", '"Feb 1, 2019"'),
    "compact": dated("20190102", "20190113", "20190201"),
    "day numbers": dated("43467", "43478", "43497"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, spelling):
    check(read(SPELLINGS[spelling]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    check(read(CLEAN, encoding))


@pytest.mark.parametrize(
    "name", ["a.xlsx", "a.parquet", "geo.parquet", "a.gpkg", "a.geojson", "a.shp", "a.csv.gz"]
)
def test_other_formats(read, tmp_path, name):
    monitors, path = read(CLEAN), tmp_path / name
    plain = pd.DataFrame(monitors.drop(columns="geometry"))
    if name == "a.xlsx":
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"note": ["simulated"]}).to_excel(book, sheet_name="about")
            plain.to_excel(book, sheet_name="data", startrow=2, startcol=1, index=False)
    elif name == "a.csv.gz":
        path.write_bytes(gzip.compress(CLEAN.encode()))
    elif name.endswith("parquet"):
        (plain if name == "a.parquet" else monitors).to_parquet(path)
    else:
        monitors.astype({"date": str}).to_crs(3310).to_file(path)
    check(aq.read_monitors(path))


def test_projected_coordinates_and_their_units(read):
    metres = read(
        "east,north,no2\n415833,431368,50\n415319,432278,38\n", x="east", y="north", crs=27700
    )
    assert metres.crs == 27700
    kilometres = "X,Y,no2\n415.833,431.368,50\n415.319,432.278,38\n"
    assert_allclose(
        read(kilometres, crs=27700, unit="km").get_coordinates(), metres.get_coordinates()
    )
    with pytest.raises(aq.InputError, match="unit='km'"):
        read(kilometres, crs=27700)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "pm.csv: It is empty"),
        ("longitude,latitude\n", {}, "no rows"),
        ("a;b;c\n1;2;3\n", {}, "no longitude and latitude columns among 'a', 'b', 'c'"),
        ("x,y,v\n1,2,3\n", {}, "need a CRS"),
        (CLEAN, {"x": "latitude", "y": "longitude"}, "swapped"),
        (CLEAN, {"x": "longitude", "y": "latitude", "crs": 3310}, "look like degrees"),
        (CLEAN, {"crs": "nowhere"}, "no coordinate reference system"),
        (CLEAN.replace("-117.85,34.01", "34.01,-117.85"), {}, "line 3: .*swapped"),
        (CLEAN.replace("-117.85,34.01", "0,0"), {}, r"line 3: \(0, 0\)"),
        ("lon,lat\n9.1,45.4\n9.3,45.5\n45.2,9.2\n9,45\n", {}, "line 4: .*swapped"),
        (CLEAN.replace("34.01", ""), {}, "'latitude' is missing in line 3"),
        (CLEAN.replace("34.01", "north"), {}, r"'latitude' is not a number \('north'\) in line 3"),
        (CLEAN.replace("Brea", "Brea, CA").replace("34.01,", "34.01,7"), {}, "line 3: more cells"),
        (CLEAN.replace("name", "pm10"), {}, "Several columns are named 'pm10'"),
        (dated("02/01/2019", "03/01/2019", "01/02/2019"), {}, "ambiguous.*dayfirst"),
        (dated("13/01/2019", "01/13/2019", "01/02/2019"), {}, "one way"),
        (dated("2019-02-01", "13/01/2019", "2019-01-02"), {}, "swapped their day and month"),
        (CLEAN + "Total,,,-353.47,102.05,1234.25\n", {}, "line 5: 'Total' sums up"),
        ("lon;lat;v\n9;45;1,234\n10;46;2,500\n", {}, "ambiguous.*decimal"),
    ],
)
def test_bad_files_get_a_message_that_names_the_cause(read, text, options, message):
    with pytest.raises(aq.InputError, match=message):
        read(text, **options)


def test_options_settle_what_is_ambiguous(read):
    text = "lon;lat;v;date\n9;45;1,234;02/01/2019\n10;46;2,500;03/01/2019\n"
    monitors = read(text, decimal=",", dayfirst=True)
    assert list(monitors["v"]) == [1.234, 2.5]
    assert list(monitors["date"].dt.day) == [2, 3]
    assert list(read(text, decimal=".", dayfirst=False)["v"]) == [1234, 2500]


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.gpkg", "a.csv.gz"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x00\x01 not what it says")
    with pytest.raises(aq.InputError, match=name):
        aq.read_monitors(tmp_path / name)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(archives, "MAX_BYTES", 100)
    with pytest.raises(aq.InputError, match="larger than"):
        read(CLEAN)


def test_text_stays_text_in_csv():
    table = pd.DataFrame({"=name": ["=1+1", "@SUM(A1)", "-2+3", "plain", None], "v": [-1.5] * 5})
    written = pd.read_csv(io.StringIO(to_csv(table)))
    assert list(written["'=name"][:4]) == ["'=1+1", "'@SUM(A1)", "'-2+3", "plain"]
    assert (written["v"] == -1.5).all()


@given(
    st.integers(0, len(CLEAN)), st.integers(0, 12), st.text(',;"\n\t 0-9./:eNA\x00é', max_size=5)
)
def test_any_damage_gives_points_or_an_input_error(tmp_path_factory, start, cut, inserted):
    path = tmp_path_factory.mktemp("damaged") / "pm.csv"
    path.write_text(CLEAN[:start] + inserted + CLEAN[start + cut :], encoding="utf-8")
    with contextlib.suppress(aq.InputError):
        monitors = aq.read_monitors(path)
        assert isinstance(monitors, gpd.GeoDataFrame)
        assert np.isfinite(monitors.get_coordinates()).all(axis=None)


@pytest.mark.parametrize(
    "dates",
    [
        ("1/12/65", "1/1/19", "13/2/19"),
        ("1-Dec-65", "Jan 1 19 00:00", "13 Feb 2019"),
        ("Dec-65", "Jan-19", "Feb-19"),
    ],
)
def test_years_of_two_digits(read, dates):
    months = read(dated(*dates), dayfirst=True)["date"].dt.strftime("%Y-%m")
    assert list(months) == ["1965-12", "2019-01", "2019-02"]


def test_what_may_be_days_are_not_taken_for_months(read):
    assert read(dated("Jan-19", "Jan-20", "Jan-21"))["date"][0] == "Jan-19"


def test_a_site_has_one_name_in_all_files(tmp_path):
    (tmp_path / "a.csv").write_text("site,lon,lat\n001,9,45\nA,9.1,45\na,9.2,45\n")
    (tmp_path / "b.csv").write_text("site,lon,lat\n1,9,45\n2,9.3,45\n")
    assert list(aq.read_monitors(tmp_path / "*.csv")["site"]) == ["001", "A", "a", "001", "2"]


@pytest.mark.parametrize("clock", ["00:00:00", "09:00:00"])
def test_daily_stamps_keep_their_dates_over_a_change_of_the_clock(read, clock):
    stamps = [f"2023-04-0{day}T{clock}+{hours}:00" for day, hours in [(1, 11), (3, 10), (4, 10)]]
    expected = [pd.Timestamp(each[:19]) for each in stamps]
    assert list(read(dated(*stamps))["date"]) == list(as_times(pd.Series(stamps))) == expected


def test_a_summer_date_is_a_whole_number_of_days_after_a_winter_one():
    axis = TimeAxis.of(pd.Series(["2023-03-24T00:00+01:00", "2023-03-25T00:00+01:00"]))
    assert list(axis.steps(pd.Series(["2023-03-27T00:00+02:00"]))) == [3]


@pytest.mark.parametrize(
    ("labels", "years"),
    [
        (["2007-08", "2008-09", "2010-11"], [2007, 2008, 2010]),
        (["2007/08", "2008/09", "2010/11"], [2007, 2008, 2010]),
        (["2007-2008", "2008-2009", "2008-2009"], [2007, 2008, 2008]),
        (["1999-00", "2011-12", "2012\N{EN DASH}13"], [1999, 2011, 2012]),
        (["2007-09", "2008-10", "2009-11"], [2007, 2008, 2009]),
    ],
)
def test_winters_stay_labels_and_are_times_a_year_apart(read, labels, years):
    column = read(dated(*labels))["date"]
    assert list(column) == labels
    assert list(as_times(column)) == years


def test_months_are_no_winters(read):
    assert list(read(dated("2007-08", "2007-09", "2008-09"))["date"].dt.month) == [8, 9, 9]
    assert as_times(pd.Series(["2007-08"], name="month")).item() == pd.Timestamp("2007-08-01")
    assert as_times(pd.Series(["2007-08"], name="winter")).item() == 2007
    with pytest.raises(aq.InputError, match="could be a month or a winter"):
        as_times(pd.Series(["2007-08"], name="period"))


def test_a_moved_site_is_two_and_nameless_ones_are_not_one():
    table = pd.DataFrame({"site": ["a", "a", None, None], "year": [2021, 2020, 2020, 2020]})
    network = MonitorNetwork.of(aq.read_monitors(table.assign(lon=8, lat=[50, 50.1, 50.2, 50.203])))
    assert len(network.places) == 4
    assert list(network.names[:2]) == ["a (place 2)", "a (place 1)"]


@pytest.mark.parametrize(
    ("name", "first", "are_years"),
    [
        ("year", 1800, True),
        ("t", 2019.5, True),
        ("month_year", 2019.5, True),
        ("t", 1790, False),
        ("day", 2019, False),
        ("Hours", 2019, False),
    ],
)
def test_axes_and_networks_agree_on_what_are_years(name, first, are_years):
    table = aq.read_monitors(pd.DataFrame({name: first + np.arange(3), "lon": 5.0, "lat": 50.0}))
    assert TimeAxis.of(table[name]).years == are_years
    assert (MonitorNetwork.of(table, name).years is not None) == are_years
