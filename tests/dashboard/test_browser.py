"""What people do with the dashboard, in a real browser."""

import os
import re
import shutil
from urllib.parse import parse_qsl, quote

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from phaseboard.dashboard.links import sign_in_link
from tests.support.receiver import Receiver
from tests.support.servers import eventually
from tests.support.skipping import missing

MARKUP = "\"'><img class=forged src=x></textarea>{{7*7}}"
PHONE, DESKTOP = {"width": 375, "height": 700}, {"width": 1360, "height": 800}

expect.set_options(timeout=30_000)


# Playwright holds this thread's event loop, so it must end before other modules' tests begin.
@pytest.fixture(scope="module")
def browser():
    """The module's Chromium."""
    program = shutil.which("chromium") or missing("Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.path.realpath(program))


@pytest.fixture
def page(browser):
    """A browser tab that agrees to every question, and fails on a script error or blocked load."""
    page, problems = browser.new_page(viewport=DESKTOP), []
    page.on("dialog", lambda dialog: dialog.accept())
    page.on("pageerror", problems.append)
    page.on("console", lambda said: "Content Security" in said.text and problems.append(said.text))
    yield page
    page.close()
    assert not problems


def visit(page, shop, path, token=None):
    page.context.clear_cookies()
    page.goto(shop.url + path)
    page.get_by_label("Token", exact=True).fill(token or shop.token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def press(where, name):
    where.get_by_role("button", name=name, exact=True).click()


def said(page, text):
    expect(page.locator("#notice")).to_contain_text(text)


def check_with_axe(page):
    found = Axe().run(page).response["violations"]
    assert not [(each["id"], each["nodes"][0]["html"]) for each in found], page.url


def test_signing_in_leads_to_the_page_that_was_asked_for(page, dashboard):
    visit(page, dashboard, "/cases/order?status=parked", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not known here")
    check_with_axe(page)
    page.get_by_label("Token").fill(f" {dashboard.token} ")
    press(page, "Sign in")
    expect(page.get_by_label("Status")).to_have_value("parked")
    press(page, "Sign out")
    page.goto(dashboard.url)
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_revoking_a_token_closes_the_page_that_is_open(page, browser, dashboard):
    visit(page, dashboard, "/people")
    page.get_by_label("Name").fill("leaver")
    press(page, "Create token")
    with browser.new_page() as theirs:
        visit(theirs, dashboard, "/", page.locator("#made").inner_text())
        expect(theirs.locator("#link")).to_have_text("Live")
        press(page, "Revoke leaver")
        expect(theirs.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_a_live_update_adds_rows_and_keeps_what_was_chosen_and_typed(page, dashboard):
    first = dashboard.order()
    visit(page, dashboard, "/cases/order")
    page.get_by_label(f"Choose {first}", exact=True).check()
    page.mouse.move(0, 0)
    page.get_by_label("Customer").fill("half typ")
    second = dashboard.order()
    expect(page.locator("tbody .id").first).to_have_text(second)
    expect(page.locator("[name=chosen]:checked")).to_have_value(f"order/{first}")
    expect(page.get_by_label("Customer")).to_be_focused()
    expect(page.get_by_label("Customer")).to_have_value("half typ")


def test_an_approver_sees_the_facts_and_approves_by_keyboard(page, dashboard):
    customer = {"id": dashboard.fresh("buyer")}
    earlier, order = dashboard.order(customer=customer), dashboard.order(50, customer=customer)
    name, token = dashboard.person("approver")
    visit(page, dashboard, "/needs", token)
    card = page.locator("article", has=page.get_by_role("link", name=f"Order {order}", exact=True))
    expect(card).to_contain_text("625.00 USD")
    expect(card.get_by_role("link", name=earlier)).to_be_visible()
    card.get_by_label("Note").fill("Known buyer")
    for key in ("Enter", "Tab", "Tab", "Enter"):  # Enter in the note decides nothing.
        page.keyboard.press(key)
    said(page, "Approved 1 request")
    page.keyboard.press("/")
    page.keyboard.type(f"{order}\n")
    expect(page.locator("#why")).to_contain_text("waits in fulfillment for shipment")
    expect(page.locator("#timeline li", has_text="Known buyer")).to_contain_text(name)


def test_a_gate_judges_an_approvers_edit_and_several_are_rejected_at_once(page, dashboard):
    orders = [dashboard.order(50), dashboard.order(60)]
    visit(page, dashboard, f"/cases/order/{orders[0]}")
    page.get_by_text("Edit the arguments").click()
    page.get_by_label("Arguments as JSON").fill('{"amount_minor": 1}')
    press(page, "Approve")
    said(page, "amount_minor must be 62500")
    page.goto(f"{dashboard.url}/needs")
    for order in orders:
        page.get_by_label(f"Choose {order}", exact=True).check()
    press(page, "Reject chosen")
    said(page, "Rejected 2 requests")
    for order in orders:
        assert dashboard.client.order(order, wait=30)["reason"]["code"] == "rejected"


def test_parked_cases_are_retried_together(page, dashboard):
    chores = [dashboard.chore("stuck"), dashboard.chore("stuck")]
    visit(page, dashboard, "/needs", dashboard.person("submitter")[1])
    for chore in chores:
        page.get_by_label(f"Choose {chore}", exact=True).check()
    press(page, "Retry chosen")
    said(page, "Retrying 2 cases")
    for chore in chores:
        assert dashboard.client.case("chore", chore, wait=30)["current_phase"] == "tidy"


def test_a_paused_phase_holds_its_cases_until_it_is_resumed(page, dashboard):
    visit(page, dashboard, "/controls")
    press(page, "Pause chore/sweeping")
    said(page, "Paused")
    dashboard.client.submit_case("chore", "held", {})
    page.goto(f"{dashboard.url}/cases/chore/held")
    expect(page.locator("#why")).to_contain_text("which admin has paused")
    page.get_by_role("link", name="Open controls").click()
    press(page, "Resume chore/sweeping")
    assert dashboard.client.case("chore", "held", wait=30)["current_phase"] == "tidy"


def test_a_file_is_previewed_and_then_imported(page, dashboard):
    sku = dashboard.product()
    rows = f"order_id,sku,quantity,unit_price\nfile1,{sku},3,2.00\nfile2,{MARKUP[2:]},1,2.00\n"
    visit(page, dashboard, "/imports", dashboard.person("submitter")[1])
    file = {"name": "<b>day.csv", "mimeType": "text/csv", "buffer": rows.encode()}
    page.get_by_label("A CSV file").set_input_files(file)
    page.get_by_label("Currency").fill("USD")
    page.get_by_label("Payment").select_option("invoice")
    press(page, "Preview")
    expect(page.locator("#rejected")).to_contain_text(MARKUP[2:].upper())
    expect(page.get_by_role("heading", level=1)).to_have_text("<b>day.csv")
    expect(page.locator("#verdict")).to_contain_text(re.compile("was read as utf-8", re.I))
    check_with_axe(page)
    assert dashboard.client.lookup_orders(["file1"]) == []
    with page.expect_download() as download:
        page.get_by_role("link", name="Download these rows").click()
    assert "file2" in download.value.path().read_text()
    press(page, "Import 1 order")
    expect(page.locator("#verdict")).to_contain_text("has finished")
    check_with_axe(page)
    assert dashboard.client.order("file1", wait=30)["total"] == "6.00"


def test_a_new_order_keeps_what_was_typed_until_it_is_right(page, dashboard):
    visit(page, dashboard, "/new-order", dashboard.person("submitter")[1])
    page.get_by_label("Currency").fill("USD")
    press(page, "Add a line")
    for typed in (dashboard.product().lower(), "3", "2,50"):
        page.keyboard.type(typed)
        page.keyboard.press("Tab")
    page.locator("[name=method]").select_option("invoice")
    press(page, "Submit order")
    expect(page.get_by_role("alert")).to_contain_text("unit_price: must be a decimal number")
    page.get_by_label("Unit price").first.fill("2.50")
    press(page, "Submit order")
    expect(page.locator(".sums")).to_contain_text("7.50 USD")


def test_an_order_is_revised_at_the_price_that_was_agreed(page, dashboard):
    kept, dropped, added = (dashboard.product() for _ in range(3))
    lines = [{"sku": sku, "quantity": 1, "unit_price": "2.00"} for sku in (kept, dropped)]
    order = dashboard.order(lines=lines)
    visit(page, dashboard, f"/cases/order/{order}", dashboard.person("submitter")[1])
    page.get_by_text("Revise the order").click()
    for row, units in enumerate("30"):
        page.get_by_label("Units").nth(row).fill(units)
    press(page, "Add a line")
    page.keyboard.type(added)
    page.get_by_label("Units").last.fill("1")
    press(page, "Show the new total")
    expect(page.get_by_role("alert")).to_contain_text("charges 14.50 USD")
    page.get_by_label("Card token").fill("ok")
    press(page, "Show the new total")
    expect(page.locator("#plan")).to_contain_text("18.50 USD")
    check_with_axe(page)
    page.get_by_label("Units").first.fill("4")
    press(page, "Replace the order")
    expect(page.locator("#plan")).to_contain_text("20.50 USD")
    assert dashboard.client.order_detail(order)["replaced_by"] is None
    press(page, "Replace the order")
    said(page, f"Order {order}-R ")
    eventually(lambda: dashboard.client.order(order)["current_phase"] == "cancelled")
    assert dashboard.client.order(f"{order}-R")["payment"]["charged"] == "20.50"


def test_an_invoice_is_paid_and_its_month_closed(page, dashboard):
    old = {"payment": {"method": "invoice"}, "placed_at": "2020-03-10T12:00Z"}
    order = dashboard.order(customer={"name": "Quay Gifts"}, **old)
    visit(page, dashboard, "/invoices?customer=quay+gifts", dashboard.person("approver")[1])
    expect(page.locator("#invoices")).to_contain_text("days late")
    page.get_by_label(f"Amount for order {order}").fill("10")
    press(page, "Received")
    said(page, "15.00 USD is still owed")
    page.get_by_role("link", name="Books").click()
    press(page, "Close 2020-03")
    expect(page.locator("#month-2020-03")).to_contain_text("Closed")
    with page.expect_download() as download:
        page.locator("#month-2020-03").get_by_role("link", name="payments").click()
    assert f'"{order}","2020-03-' in download.value.path().read_text(encoding="utf-8")


def test_a_failed_order_is_dismissed(page, dashboard):
    order = dashboard.order(token="declined")
    visit(page, dashboard, f"/cases/order/{order}", dashboard.person("submitter")[1])
    press(page, "Dismiss")
    said(page, "dismissed")
    eventually(lambda: dashboard.client.order(order)["current_phase"] == "cancelled")


def test_all_orders_that_failed_for_one_reason_are_retried(page, dashboard):
    orders = [dashboard.order(sku="LATE") for _ in range(2)]
    dashboard.product(sku="LATE")
    visit(page, dashboard, f"/cases/order/{orders[0]}", dashboard.person("approver")[1])
    page.get_by_role("link", name="unknown_sku").click()
    press(page, "Retry all with this reason")
    said(page, "Retrying 2 orders")
    for order in orders:
        assert dashboard.client.order(order, wait=30)["current_phase"] == "fulfillment"


def test_the_warehouse_ships_in_two_parcels_and_counts_stock(page, dashboard):
    sku = dashboard.product()
    order = dashboard.order(5, sku=sku)
    visit(page, dashboard, f"/cases/order/{order}", dashboard.person("warehouse")[1])
    page.get_by_text("Record a shipment").click()
    page.locator("#ship [type=number]").fill("2")
    press(page, "Mark shipped")
    expect(page.locator("#shipments")).to_contain_text("3 units still to ship")
    page.get_by_role("link", name="Pick and ship").click()
    card = page.locator(f"#pick-{order}")
    card.get_by_label("Tracking number").fill("TRACK-7")
    press(card, "Mark shipped")
    said(page, "is recorded")
    assert dashboard.client.order(order, wait=30)["current_phase"] == "confirmation"
    page.goto(f"{dashboard.url}/stock?q={sku}")
    row = page.locator(f"#sku-{sku}")
    expect(row).to_contain_text("995")
    row.get_by_role("spinbutton").fill("0")
    press(row, "Set count")
    expect(row).to_contain_text("Sold out")


def test_a_form_that_came_with_a_live_update_acts_once_however_often_it_is_sent(page, dashboard):
    visit(page, dashboard, "/stock?q=ARRIVAL")
    dashboard.product(sku="ARRIVAL")
    page.get_by_label("Units of ARRIVAL").fill("7")
    with page.expect_request("**/stock/receive") as sent:
        press(page, "Receive")
    said(page, "Received 7")
    form = dict(parse_qsl(sent.value.post_data))
    assert page.request.post(sent.value.url, form=form, headers={"Origin": dashboard.url}).ok
    page.reload()
    expect(page.locator("#sku-ARRIVAL")).to_contain_text("1,007")


def test_a_refund_and_a_return_show_on_their_order(page, dashboard):
    order = dashboard.order(4)
    dashboard.client.ship(order, id="all")
    visit(page, dashboard, f"/cases/order/{order}")
    page.locator("#refund summary").click()
    page.get_by_label("Amount").fill("5")
    press(page, "Give it back")
    said(page, "5.00 USD")
    page.get_by_text("Record a return").click()
    page.locator("#return [type=number]").fill("1")
    press(page, "Record return")
    expect(page.locator("#payment")).to_contain_text(re.compile(r"Refunded\s*16.25 USD"))


def test_a_viewer_is_offered_nothing_to_press(page, dashboard):
    waiting, unshipped, parked = dashboard.order(50), dashboard.order(), dashboard.chore("stuck")
    visit(page, dashboard, "/", dashboard.person("viewer")[1])
    cases = [
        f"/cases/{key}" for key in (f"order/{waiting}", f"order/{unshipped}", f"chore/{parked}")
    ]
    for path in ("/needs", "/cases/order", "/shipping", "/stock", "/controls", *cases):
        assert page.goto(dashboard.url + path).ok
        expect(page.locator("main form[method=post]")).to_have_count(0)
    page.goto(f"{dashboard.url}/people")
    expect(page.locator("main")).to_contain_text("needs the role admin, not viewer")


def test_search_finds_by_id_customer_sku_and_a_workflows_own_label(page, dashboard):
    sku = dashboard.product()
    order = dashboard.order(sku=sku, id="find/me 1", customer={"id": "finder"})
    chore = dashboard.chore("dust", owner="caretaker")
    visit(page, dashboard, "/")
    for text, found in {
        "find/": order,
        "finder": order,
        sku.lower(): order,
        "caretaker": chore,
    }.items():
        page.goto(f"{dashboard.url}/search?q={quote(text)}")
        expect(page.locator("tbody .id")).to_have_text([found])
    page.get_by_label("To", exact=True).fill("2001-01-01")
    press(page, "Filter")
    expect(page).to_have_url(f"{dashboard.url}/cases/chore?owner=caretaker&to=2001-01-01")
    expect(page.locator("main")).to_contain_text("Nothing matches")


def test_every_page_shows_markup_as_text_fits_a_phone_and_passes_axe(page, dashboard):
    sku = dashboard.product(MARKUP, sku=f"A{MARKUP}".upper())
    more = {"customer": {"id": MARKUP, "name": MARKUP}, "ship_to": {"line1": MARKUP}}
    more |= {"note": MARKUP, "charges": [{"kind": "fee", "amount": 1, "name": MARKUP}]}
    visit(page, dashboard, "/webhooks")
    with Receiver() as receiver:
        page.get_by_label("URL").fill(receiver.url)
        press(page, "Add endpoint")
        expect(page.locator("#made")).to_contain_text("whsec_")
        dashboard.order(50, sku=sku, id=f"big{MARKUP}", **more)
        eventually(lambda: receiver.requests)
    order = dashboard.order(sku=sku, id=MARKUP, **more)
    dashboard.order(token="declined")
    dashboard.order(payment={"method": "invoice"}, **more)
    chore = dashboard.chore(f"big {MARKUP}", id=MARKUP)
    cases = [f"/cases/order/{quote(order, safe='')}", f"/cases/chore/{quote(chore, safe='')}"]
    marked = [
        "/",
        "/needs",
        "/cases/order",
        *cases,
        "/shipping",
        "/stock",
        "/new-order",
        "/invoices",
        "/webhooks",
    ]
    looks = [(DESKTOP, "light"), (PHONE, "dark"), (DESKTOP, "dark"), (PHONE, "light")]
    for number, path in enumerate([*marked, "/imports", "/books", "/controls", "/people"]):
        size, scheme = looks[number % 4]
        page.emulate_media(color_scheme=scheme)
        assert page.goto(dashboard.url + path).ok
        assert page.locator(".forged").count() == 0, path
        assert (MARKUP in page.locator("main").text_content()) == (path in marked), path
        page.set_viewport_size(PHONE)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path
        page.set_viewport_size(size)
        check_with_axe(page)
    page.goto(f"{dashboard.url}/webhooks")
    press(page, "Remove")
    said(page, "removed")


def test_no_id_status_or_amount_makes_a_list_wider_than_a_phone(page, dashboard):
    def widths(selector):
        return page.locator(selector).evaluate("box => [box.scrollWidth, box.clientWidth]")

    sku = dashboard.product()
    confirmed = dashboard.order(sku=sku, id="an-id-that-is-far-too-long-for-its-column")
    dashboard.client.ship(confirmed, id="all")
    eventually(lambda: dashboard.client.order(confirmed)["current_phase"] == "confirmation")
    page.set_viewport_size(PHONE)
    visit(page, dashboard, f"/cases/order?sku={sku}")
    # The id makes room for the first. With the second, the table has to scroll in its card.
    for price, shown, fits in (("112512.50", "112,512.50", True), ("9" * 12, "999,999", False)):
        dashboard.order(lines=[{"sku": sku, "quantity": 1, "unit_price": price}])
        expect(page.locator("table")).to_contain_text(shown)
        assert widths("html") == [PHONE["width"]] * 2
        needed, available = widths("section.card")
        assert (needed == available) == fits


def test_a_users_own_page_and_panels_are_styled_and_live(page, new_dashboard):
    new_dashboard.settings["app"] = "tests.dashboard.notes_app:app"
    notes = new_dashboard.up("--no-orders")
    visit(page, notes, "/")
    page.get_by_role("link", name="Write").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Notes of Ann")
    expect(page.locator("#motto")).to_have_css("letter-spacing", "3px")
    expect(page.locator("html")).to_have_attribute("data-notes", "loaded")
    expect(page.locator("#pin")).to_have_js_property("naturalWidth", 9)
    page.get_by_label("Text").fill(MARKUP)
    press(page, "Add")
    said(page, f"Noted: {MARKUP}")
    check_with_axe(page)
    for count, (path, rows) in enumerate((("/notes", "#notes"), ("/needs", "#pinned")), 2):
        page.goto(notes.url + path)
        expect(page.locator(".badge")).to_have_text(str(count - 1))
        notes.client.submit_case("note", f"live{count}", {"text": "hello"})
        expect(page.locator(f"{rows} tbody tr")).to_have_count(count)
        expect(page.locator(".badge")).to_have_text(str(count))
    # This would be missed if a panel's data were kept from one update to the next.
    notes.client.submit_case("note", "last", {"text": "hello"})
    expect(page.locator("#pinned tbody tr")).to_have_count(4)
    assert page.locator(".forged").count() == 0 and "Traceback" not in notes.log()


def test_a_users_own_workflow_has_a_board_that_says_what_is_amiss(
    page, new_dashboard, redis_server
):
    new_dashboard.settings["redis_url"] = redis_server.url
    shop = new_dashboard.up("--no-orders")
    page.goto(sign_in_link(shop.url, shop.token))
    expect(page.locator("main")).to_contain_text("No cases yet")
    expect(page.locator(".modes")).to_have_text("Only observing tool sweep")
    expect(page.get_by_role("link", name="Stock")).to_have_count(0)
    chore = shop.chore("garden")
    stranded = page.locator(".wide .stranded")
    expect(stranded).to_contain_text(re.compile("Outside: 1 ready.*No agent running", re.S))
    expect(page.locator(".wide .edge.used title")).to_contain_text("sweeping → outside: 1")

    redis_server.kill()
    expect(page.locator("#banners")).to_contain_text("Redis does not answer")
    for path in ("/needs", "/controls", "/cases/chore", "/", f"/cases/chore/{chore}"):
        assert page.goto(shop.url + path).ok
    expect(page.locator("#why")).to_contain_text("last seen in outside")
    redis_server.start()
    expect(page.locator("#why")).to_contain_text("the gardener agent is not running")
    assert shop.stop("up") == 0
    expect(page.locator("#link")).to_contain_text("Connection lost")
    assert "page_failed" not in shop.log()
