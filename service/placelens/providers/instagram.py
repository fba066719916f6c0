"""Hashtag search in Instagram's Graph API, which returns neither locations nor authors."""

from collections.abc import AsyncGenerator, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from placelens.providers.base import PhotoProvider, RemotePhoto, ResponseModel, SearchQuery
from placelens.providers.graph_api import (
    GraphPage,
    ResponseTooLargeError,
    UnknownHashtagError,
    parse_graph_response,
)
from placelens.providers.http_client import build_url, get_endpoint

_FIELDS = "id,media_type,media_url,caption,permalink,timestamp,children{id,media_type,media_url}"
_MAX_PAGE_SIZE = 50


class _Node(ResponseModel):
    id: Annotated[str, Field(pattern=r"^\d+$")]


class _Media(_Node):
    media_type: str
    media_url: str | None = None


class _Children(ResponseModel):
    data: list[_Media]


class _Post(_Media):
    caption: str | None = None
    permalink: str | None = None
    timestamp: datetime | None = None
    children: _Children | None = None


class InstagramProvider(PhotoProvider):
    """Searches the recent and top posts of hashtags."""

    name = "instagram"
    title = "Instagram"
    options = ("keywords", "limit")
    requests_per_second = 200 / 3600  # the platform's limit is 200 calls an hour
    caches_searches = False  # a hashtag's recent posts are those of the last 24 hours

    def load_credentials(self) -> None:
        hint = "Hashtag search needs a professional account, and an app that Meta has reviewed."
        self._credentials = {
            "access_token": self.http_client.read_secret("INSTAGRAM_TOKEN", hint),
            "user_id": self.http_client.read_secret("INSTAGRAM_USER_ID", hint),
        }
        self._base_url = get_endpoint("INSTAGRAM", "https://graph.facebook.com")

    def iter_searches(self) -> Iterator[SearchQuery]:
        return (SearchQuery(keyword=keyword) for keyword in self.keywords)

    def get_search_concurrency(self, connections: int) -> int:
        """Returns 1, so that a post with several of the hashtags gets the one that is searched first."""
        return 1

    async def find_photos(self, search: SearchQuery) -> AsyncGenerator[RemotePhoto, None]:
        name = "".join(str(search.keyword).lstrip("#").split())
        try:
            hashtag_page = await self._fetch_page("ig_hashtag_search", q=name)
        except UnknownHashtagError:
            self.notes.append(f"Instagram has no hashtag #{name}.")
            return
        for hashtag in self.iter_valid_items(_Node, hashtag_page.data[:1]):
            for edge in ("recent_media", "top_media"):
                async for post in self._iter_posts(f"{hashtag.id}/{edge}"):
                    for photo in self._iter_post_photos(post, search):
                        yield photo

    async def _iter_posts(self, path: str) -> AsyncGenerator[_Post, None]:
        """Yields the posts on all pages of `path`, halving the page size if the server rejects it."""
        # The cursor may be the same on every page, so a loop is detected by a page with no new post.
        # The `next` URL contains the token, and is not followed.
        seen_ids: set[str] = set()
        cursor = None
        page_size = _MAX_PAGE_SIZE
        while True:
            try:
                page = await self._fetch_page(path, fields=_FIELDS, limit=page_size, after=cursor)
            except ResponseTooLargeError:
                page_size //= 2
                if not page_size:
                    raise
                continue
            posts = [post for post in self.iter_valid_items(_Post, page.data) if post.id not in seen_ids]
            seen_ids.update(post.id for post in posts)
            for post in posts:
                yield post
            cursor = page.paging.cursors.after
            if not (posts and page.paging.next and cursor):
                return

    def _iter_post_photos(self, post: _Post, search: SearchQuery) -> Iterator[RemotePhoto]:
        """Yields the photo of `post`, or each photo of its carousel."""
        columns = {
            "taken_at": post.timestamp and post.timestamp.astimezone(UTC).replace(tzinfo=None),
            "licence": "All Rights Reserved",
            "page": post.permalink,
            "caption": post.caption,
            "post_id": post.id,
            "keyword": search.keyword,
        }
        for slide, media in enumerate(post.children.data if post.children else [post], 1):
            if media.media_type == "VIDEO":
                self.skip_counts["are videos"] += 1
            elif not media.media_url:
                self.skip_counts["have no file that may be downloaded"] += 1
            else:
                yield RemotePhoto(media.id, media.media_url, columns | {"slide": slide})

    async def _fetch_page(self, path: str, **query: Any) -> GraphPage:
        url = build_url(f"{self._base_url}/{path}", **query, **self._credentials)
        return await self.http_client.fetch_url(
            url, partial(parse_graph_response, GraphPage), self.api_rate_limit
        )
