"""A loopback server that implements each service's documented API, with synthetic content."""

import asyncio
import base64
import hashlib
import hmac
import threading
import time
from collections import Counter, defaultdict, deque
from datetime import UTC, datetime
from urllib.parse import urlencode

from aiohttp import web
from PIL import Image, ImageDraw

from tests.photos import encode_image, make_picture

FAKE_CREDENTIALS = {
    "MAPILLARY_TOKEN": "MLY|1234|mapillary-secret",
    "GOOGLE_MAPS_API_KEY": "google-secret",
    "GOOGLE_MAPS_SIGNING_SECRET": base64.urlsafe_b64encode(b"\xfb\xff signing secret").decode(),
    "FLICKR_API_KEY": "flickr-secret",
    "INSTAGRAM_TOKEN": "instagram-secret",
    "INSTAGRAM_USER_ID": "17841400000000000",
    "CENSUS_API_KEY": "census-secret",
}
LICENCES = {0: "All Rights Reserved", 4: "CC BY 2.0", 9: "Public Domain Dedication (CC0)"}


def make_grey_placeholder():
    image = Image.new("RGB", (640, 640), (228, 227, 223))
    ImageDraw.Draw(image).text((190, 310), "Sorry, we have no imagery here.", (120, 120, 120), font_size=18)
    return encode_image(image)


def make_graph_error(code, message, status=400):
    return web.json_response(
        {"error": {"message": message, "type": "OAuthException", "code": code}}, status=status
    )


def _is_in_box(bbox, lon, lat):
    west, south, east, north = map(float, bbox.split(","))
    return west <= lon <= east and south <= lat <= north


class MockProviderServer:
    """A mock of all providers. Fill its data attributes, and apply `environment` to use it.

    A request's kind is "api" or "photo". `faults[kind]` queues handlers for the next requests of that kind,
    and `persistent_faults[kind]` handles all of them. A handler that returns None lets the request through.
    After `block_after` downloads, photo requests hang.
    """

    def __init__(self, latency=0.0):
        self.latency = latency
        self.jpeg = encode_image(make_picture(0))
        self.reset_state()

    def reset_state(self):
        self.images = []  # Mapillary
        self.panoramas = []  # Street View
        self.flickr = []
        self.hashtags = {}  # Instagram
        self.files = {}  # response bodies by photo name or TIGER path
        self.acs = []
        self.places = {}  # Nominatim
        self.overpass = {"elements": []}
        self.faults = defaultdict(deque)
        self.persistent_faults = {}
        self.block_after = None
        self.request_log = []
        self.download_counts = Counter()
        self.blocked_count = 0
        self.epoch = 0  # URLs from an earlier epoch have expired
        self.max_results = float("inf")

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start_server(), self._loop).result()
        names = ("MAPILLARY", "STREETVIEW", "FLICKR", "INSTAGRAM", "TIGER", "CENSUS", "NOMINATIM", "OVERPASS")
        self.environment = FAKE_CREDENTIALS | {
            f"PLACELENS_{name}_URL": f"{self.url}/{name.lower()}" for name in names
        }
        return self

    def __exit__(self, *error):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start_server(self):
        self._runner = web.ServerRunner(
            web.Server(self._handle_request, access_log=None, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    def get_requests(self, kind):
        return [entry for entry in self.request_log if entry["kind"] == kind]

    async def _handle_request(self, request):
        _, service, path = request.path.split("/", 2)
        kind = "photo" if service == "cdn" or path == "maps/api/streetview" else "api"
        query = dict(request.query)
        self.request_log.append(
            {"kind": kind, "path": path, "time": time.monotonic(), "headers": request.headers} | query
        )
        await asyncio.sleep(self.latency)
        if (
            kind == "photo"
            and self.block_after is not None
            and self.download_counts.total() >= self.block_after
        ):
            self.blocked_count += 1
            await asyncio.Future()
        fault = self.faults[kind].popleft() if self.faults[kind] else self.persistent_faults.get(kind)
        if fault and (response := fault(request)) is not None:
            return response
        response = getattr(self, f"_serve_{service}")(request, path, query)
        return response if isinstance(response, web.Response) else web.json_response(response)

    def get_hosted_url(self, name):
        return f"{self.url}/cdn/{name}?epoch={self.epoch}&oh=a%2Fb"

    def _serve_photo(self, name):
        """Serves a photo with its name appended, so that tests can identify the stored file."""
        self.download_counts[name] += 1
        return web.Response(body=self.files.get(name, self.jpeg) + name.encode(), content_type="image/jpeg")

    def _serve_cdn(self, request, path, query):
        if not request.raw_path.endswith(f"epoch={self.epoch}&oh=a%2Fb"):
            return web.Response(status=403, text="URL signature expired")
        return self._serve_photo(path)

    def _serve_mapillary(self, request, path, query):
        if request.headers.get("Authorization") != f"OAuth {FAKE_CREDENTIALS['MAPILLARY_TOKEN']}":
            return make_graph_error(
                190, f"Malformed access token {request.headers.get('Authorization')}", 500
            )

        def select_fields(image):
            urls = {
                f"thumb_{size}_url": self.get_hosted_url(image["id"])
                for size in (256, 1024, 2048, "original")
            }
            return {
                name: value for name, value in (urls | image).items() if name in query["fields"].split(",")
            }

        if path != "images":
            matches = [image for image in self.images if image["id"] == path]
            return select_fields(matches[0]) if matches else make_graph_error(100, "Unsupported get request")
        west, south, east, north = map(float, query["bbox"].split(","))
        if max(east - west, north - south) >= 0.01:
            return make_graph_error(1, "Bounding box area is too large")
        start, end = (
            datetime.fromisoformat(query.get(f"{bound}_captured_at", default)).timestamp() * 1000
            for bound, default in (("start", "1900-01-01T00:00:00Z"), ("end", "2200-01-01T00:00:00Z"))
        )
        matches = [image for image in self.find_images(query["bbox"]) if start <= image["captured_at"] <= end]
        if len(matches) > self.max_results:
            return make_graph_error(
                1, "Please reduce the amount of data you're asking for, then retry your request", 500
            )
        return {
            "data": [select_fields(image) for image in matches[: min(int(query.get("limit", 2000)), 2000)]]
        }

    def find_images(self, bbox):
        return [image for image in self.images if _is_in_box(bbox, *image["geometry"]["coordinates"])]

    def _serve_streetview(self, request, path, query):
        signed, _, signature = request.raw_path.partition("&signature=")
        secret = base64.urlsafe_b64decode(FAKE_CREDENTIALS["GOOGLE_MAPS_SIGNING_SECRET"])
        expected = base64.urlsafe_b64encode(hmac.new(secret, signed.encode(), hashlib.sha1).digest()).decode()
        denied = query.get("key") != FAKE_CREDENTIALS["GOOGLE_MAPS_API_KEY"] or signature not in (
            "",
            expected,
        )
        matches = self.find_panoramas(query)
        if path.endswith("metadata"):
            if denied:
                return {"status": "REQUEST_DENIED", "error_message": f"Invalid key {query.get('key')}."}
            return {"status": "OK"} | matches[0] if matches else {"status": "ZERO_RESULTS"}
        if denied:
            return web.Response(status=403, text="The Google Maps Platform server rejected your request.")
        if not matches or matches[0].get("removed"):
            wants_code = query.get("return_error_code") == "true"
            return web.Response(status=404) if wants_code else web.Response(body=make_grey_placeholder())
        return self._serve_photo(f"{matches[0]['pano_id']}@{query['heading']}")

    def find_panoramas(self, query):
        if "pano" in query:
            return [panorama for panorama in self.panoramas if panorama["pano_id"] == query["pano"]]
        lat, lon = map(float, query["location"].split(","))

        def compute_distance(panorama):  # at the equator
            return (
                abs(complex(panorama["location"]["lng"] - lon, panorama["location"]["lat"] - lat)) * 111_000
            )

        current = (panorama for panorama in self.panoramas if not panorama.get("older"))
        return sorted(
            (panorama for panorama in current if compute_distance(panorama) <= int(query.get("radius", 50))),
            key=compute_distance,
        )

    def _serve_flickr(self, request, path, query):
        if query.get("api_key") != FAKE_CREDENTIALS["FLICKR_API_KEY"]:
            return {"stat": "fail", "code": 100, "message": "Invalid API Key (Key has invalid format)"}
        assert (path, query["format"], query["nojsoncallback"]) == ("services/rest/", "json", "1")
        if query["method"] == "flickr.photos.licenses.getInfo":
            return {
                "stat": "ok",
                "licenses": {"license": [{"id": n, "name": name} for n, name in LICENCES.items()]},
            }
        unbounded = "bbox" in query and not {"text", "min_upload_date", "min_taken_date"} & set(query)
        min_upload_time = time.time() - 12 * 3600 if unbounded else int(query.get("min_upload_date", 0))
        matches = [
            photo
            for photo in self.flickr
            if min_upload_time <= int(photo["dateupload"]) <= int(query.get("max_upload_date", 2**40))
            and query.get("min_taken_date", "") <= photo["datetaken"] <= query.get("max_taken_date", "9")
            and query.get("text", "").lower() in photo["title"].lower()
            and photo["license"] in query.get("license", photo["license"]).split(",")
            and (
                "bbox" not in query
                or _is_in_box(query["bbox"], float(photo["longitude"]), float(photo["latitude"]))
            )
        ]
        matches.sort(key=lambda photo: -int(photo["dateupload"]))
        size, page = min(int(query["per_page"]), 250 if "bbox" in query else 500), int(query["page"])
        page_photos = matches[:4000][(page - 1) * size : page * size]
        page_photos = [
            {"url_m": self.get_hosted_url("small"), "url_l": self.get_hosted_url(photo["id"])} | photo
            for photo in page_photos
        ]
        counts = {"page": page, "pages": -(-len(matches) // size), "perpage": size, "total": len(matches)}
        return {"stat": "ok", "photos": counts | {"photo": page_photos}}

    def _serve_instagram(self, request, path, query):
        if (query.get("access_token"), query.get("user_id")) != (
            FAKE_CREDENTIALS["INSTAGRAM_TOKEN"],
            FAKE_CREDENTIALS["INSTAGRAM_USER_ID"],
        ):
            return make_graph_error(
                190, f"Error validating access token {query.get('access_token')}: expired"
            )
        names = list(self.hashtags)
        if path == "ig_hashtag_search":
            if query["q"] not in names:
                return make_graph_error(24, "The requested resource does not exist")
            return {"data": [{"id": str(names.index(query["q"]))}]}
        if "username" in query["fields"] or int(query["limit"]) > 50:
            return make_graph_error(100, "Please read documentation for supported fields")
        if int(query["limit"]) > self.max_results:
            return make_graph_error(1, "Please reduce the amount of data you're asking for", 500)

        def add_media_urls(media):
            if "children" in media:
                return media | {"children": {"data": list(map(add_media_urls, media["children"]))}}
            return media | {"media_url": self.get_hosted_url(media["id"])}

        number, edge = path.split("/")
        posts = self.hashtags[names[int(number)]][: 3 if edge == "top_media" else None]
        start = int(query.get("after", 0))
        end = start + int(query["limit"])
        page = {"data": list(map(add_media_urls, posts[start:end]))}
        link = f"{self.url}{request.path}?{urlencode(query | {'after': end})}"
        return page | ({"paging": {"cursors": {"after": str(end)}, "next": link}} if end < len(posts) else {})

    def _serve_tiger(self, request, path, query):
        return web.Response(body=self.files[path]) if path in self.files else web.Response(status=404)

    def _serve_census(self, request, path, query):
        if query.get("key") != FAKE_CREDENTIALS["CENSUS_API_KEY"]:
            headers = {"X-DataWebAPI-KeyError": "1", "Location": f"{self.url}/census/data/invalid_key.html"}
            return web.Response(status=302, headers=headers)
        if path not in ("data/2009/acs/acs5", "data/2019/acs/acs5"):
            return web.Response(status=404)
        geography = dict(part.split(":") for part in query["in"].split())
        rows = [row for row in self.acs if row["state"] == geography["state"]]
        rows = [row for row in rows if geography["county"] == "*" or row["county"] in geography["county"]]
        if not rows:
            return web.Response(status=204)
        names = query["get"].split(",")
        if len(names) > 50:
            return web.Response(status=400, text="error: 'get' is limited to 50 variables")
        if names[0].startswith("group("):
            names = [name for name in rows[0] if name.startswith(names[0][6:-1] + "_")] or names
            rows.reverse()  # the API guarantees no order
        if unknown := [name for name in names if name not in rows[0]]:
            return web.Response(status=400, text=f"error: unknown variable '{unknown[0]}'")
        names += ["state", "county", "tract"]
        return [names, *([row[name] for name in names] for row in rows)]

    def _serve_nominatim(self, request, path, query):
        if (area := self.places.get(query["q"])) is None:
            return []
        west, south, east, north = map(str, area.bounds)
        result = {"display_name": f"{query['q']}, in full", "importance": 0.5, "lat": south, "lon": west}
        return [result | {"boundingbox": [south, north, west, east], "geojson": area.__geo_interface__}]

    def _serve_overpass(self, request, path, query):
        status = "Connected as: 1\nCurrent time:\nAnnounced endpoint:\nRate limit: 2\n2 slots available now."
        return web.Response(text=status) if path == "status" else self.overpass


def make_mapillary_image(id, lon, lat, date="2020-06-01", heading=0.0, **overrides):
    """Returns an image record of Mapillary's API."""
    return {
        "id": str(id),
        "geometry": {"type": "Point", "coordinates": [lon, lat]},
        "captured_at": int(datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp() * 1000),
        "compass_angle": heading,
        "camera_type": "perspective",
        "sequence": "sequence-1",
        "creator": {"username": "account-1", "id": "1"},
    } | overrides


def make_streetview_panorama(id, lon, lat, date="2020-06", **overrides):
    """Returns a metadata record of Street View's API."""
    return {
        "pano_id": id,
        "location": {"lat": lat, "lng": lon},
        "date": date,
        "copyright": "© Google",
    } | overrides


def make_flickr_photo(id, lon=0, lat=0, title="ugali", **overrides):
    """Returns a photo record of Flickr's API, which sends most numbers as strings."""
    return {
        "id": str(id),
        "owner": "1@N01",
        "ownername": "account-1",
        "title": title,
        "license": "4",
        "description": {"_content": ""},
        "dateupload": str(1_500_000_000 + id // 3),
        "tags": "",
        "datetaken": "2017-01-02 03:04:05",
        "datetakenunknown": "0",
        "longitude": lon and str(lon),
        "latitude": lat and str(lat),
    } | overrides


def make_instagram_post(id, caption="#ugali", **overrides):
    """Returns a post record of Instagram's API."""
    link = f"https://www.instagram.com/p/{id}/"
    post = {"id": str(id), "media_type": "IMAGE", "caption": caption, "permalink": link}
    return post | {"timestamp": "2024-05-06T07:08:09+0000"} | overrides
