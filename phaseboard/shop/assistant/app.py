"""The App that joins the shop's when a model is set."""

from phaseboard import App, Gateway, Model
from phaseboard.shop.assistant import drafts, questions
from phaseboard.shop.orders.guards import admit_order
from phaseboard.shop.settings import ShopSettings


def with_assistant(shop: App, settings: ShopSettings) -> App:
    gateway = Gateway(
        *(_model(name, settings) for name in settings.model.replace(",", " ").split())
    )
    app = App(drafts.DRAFT, questions.QUESTION)
    app.agent("reading", name="assistant")(drafts.reader(gateway))
    app.agent("placing", name="assistant")(drafts.place)
    app.agent("looking_up", name="assistant")(questions.look_up)
    app.agent("answering", name="assistant")(questions.answerer(gateway))

    def admit(case_id: str, request: drafts.DraftRequest) -> None:
        """What the order would be refused for is said now, before a model or a person works."""
        order = drafts.as_order(case_id, request, [drafts.Item(sku="ANY", quantity=1)], "USD")
        admit_order(settings, order.id, order)

    app.before_submit(drafts.DRAFT, admit)
    return App.merge(shop, app)


def _model(name: str, settings: ShopSettings) -> Model:
    local = name.startswith("local:")
    return Model(
        name,
        url=settings.model_url if local else None,
        key=settings.model_key.get_secret_value() if local and settings.model_key else None,
        per_minute=settings.model_per_minute,
        # A local server queues what it has no room for, and that wait would count as its time.
        at_once=settings.model_at_once or (4 if local else Model.at_once),
    )
